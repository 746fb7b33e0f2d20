"""Teaches pydevd to show tensors, and keeps it from starting a collective while it shows anything."""

import threading
from importlib import import_module
from typing import Any

from .. import tensors
from . import guard

_request = threading.local()


class _TensorResolver:
    """pydevd's default would read every attribute, `T` and `data` included, and each of those is a tensor again."""

    def can_provide(self, kind: type, name: str) -> bool:
        return any(base.__module__ == "torch" and base.__name__ == "Tensor" for base in getattr(kind, "__mro__", ()))

    def get_contents_debug_adapter_protocol(self, tensor: Any, fmt: Any = None) -> list[tuple[str, Any, str]]:
        return tensors.children(tensor)


def install() -> None:
    types = import_module("_pydevd_bundle.pydevd_xml")._TYPE_RESOLVE_HANDLER
    types._initialize()
    types._resolve_providers.insert(0, _TensorResolver())
    safe_repr = import_module("_pydevd_bundle.pydevd_safe_repr").SafeRepr
    plain = safe_repr._repr

    def with_tensors(self: Any, value: Any, level: int) -> Any:
        context = getattr(_request, "context", None)
        if context != "clipboard" and tensors.is_tensor(value):
            try:
                return [tensors.summary(value, exact=context == "repl")]
            except Exception as error:
                return [f"<{type(value).__name__}: {error}>"]
        return plain(self, value, level)

    safe_repr._repr = with_tensors


def guard_command(command: Any) -> None:
    """Commands that carry a request run the program's code. The console's `party` says which ranks run it together."""
    request = next((each for each in getattr(command, "args", ()) if hasattr(each, "arguments")), None)
    if request is None:
        return
    run, arguments = command.do_it, request.arguments

    def guarded(engine: Any) -> None:
        _request.context = getattr(arguments, "context", None)
        with guard.only_among(getattr(arguments, "kwargs", {}).get("party", ())):
            run(engine)

    command.do_it = guarded
