"""Teaches pydevd to show tensors, and keeps it from starting a collective while it shows anything."""

import functools
import threading
from importlib import import_module
from typing import Any

from .. import tensors
from . import guard

_request = threading.local()

results: list[Any] = []
"""The value that the debug console has last shown, if any."""


class _TensorResolver:
    """pydevd's default would read every attribute, `T` and `data` included, and each of those is a tensor again."""

    def can_provide(self, kind: type, name: str) -> bool:
        return any(base.__module__ == "torch" and base.__name__ == "Tensor" for base in getattr(kind, "__mro__", ()))

    def get_contents_debug_adapter_protocol(self, tensor: Any, fmt: Any = None) -> list[tuple[str, Any, str]]:
        return tensors.children(tensor)


@functools.cache
def install() -> None:
    variables: Any = import_module("_pydevd_bundle.pydevd_vars")
    evaluate = variables.evaluate_expression

    def keeping_result(*args: Any, **kwargs: Any) -> Any:
        value = evaluate(*args, **kwargs)
        if getattr(_request, "is_merged", False):
            results[:] = [value]
        return value

    variables.evaluate_expression = keeping_result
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
        _request.is_merged = getattr(arguments, "kwargs", {}).get("merged", False)
        try:
            with guard.only_among(getattr(arguments, "kwargs", {}).get("party", ())):
                run(engine)
        except SystemExit:
            _refuse(engine, request, "This would end the process, so it was not carried out. Use Stop to end the job.")
        except BaseException as error:  # pydevd would only log it, and never answer.
            _refuse(engine, request, f"{type(error).__name__}: {error}")

    command.do_it = guarded


def _refuse(engine: Any, request: Any, reason: str) -> None:
    response = {"type": "response", "request_seq": request.seq, "success": False, "message": reason}
    returned = import_module("_pydevd_bundle.pydevd_comm_constants").CMD_RETURN
    command = import_module("_pydevd_bundle.pydevd_net_command").NetCommand(returned, 0, response, is_json=True)
    engine.writer.add_command(command)
