"""Finds packages in the user's Python environment, which need not be the one that runs us."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rankwise.checker.files import Files, read_text, real

_SITE_FOLDERS = ("lib/python3*/site-packages", "Lib/site-packages", "lib/python3*/dist-packages")
# The hooks of setuptools and of `editables` only map names to paths. Others, such as meson's, rebuild the project.
_MAPPING_HOOK = re.compile(r"import (__editable___\w+_finder|_editable_impl_\w+)")


class Environment:
    def __init__(self, files: Files, prefix: Path, python: Path | None) -> None:
        """Without `python` the environment is only read: its interpreter might be the project's own file."""
        self._files = files
        self._prefix = prefix
        self._python = python
        self._hooked: dict[str, Path | None] = {}

    def installed(self, name: str) -> Path | None:
        """The folder that holds an ordinary top-level package or module."""
        return next((site for site in self._sites if self._holds(site, name)), None)

    def editable(self, name: str) -> Path | None:
        """The file or folder of a top-level module that is installed as editable."""
        folders, hooks = self._editables
        for folder in folders:
            if self._holds(folder, name):
                return folder / (name if self._files.listing(folder).get(name) else f"{name}.py")
        if self._python is None or (f"'{name}'" not in hooks and f'"{name}"' not in hooks):
            return None
        if name not in self._hooked:
            self._hooked[name] = _ask_jedi(self._python, self._prefix, name)
        return self._hooked[name]

    def version(self, distribution: str) -> tuple[int, ...] | None:
        """Read from the name of the metadata's folder, which is `NAME-VERSION.dist-info` by the wheel standard."""
        name = re.sub(r"[-_.]+", "[-_.]", distribution)
        pattern = re.compile(rf"{name}-(?:\d+!)?(\d+(?:\.\d+)*).*\.(?:dist|egg)-info", re.IGNORECASE)
        for site in self._sites:
            if releases := {match[1] for match in map(pattern.fullmatch, self._files.listing(site)) if match}:
                # An interrupted upgrade leaves two, and which of them is the code's cannot be told.
                return tuple(map(int, releases.pop().split("."))) if len(releases) == 1 else None
        return None

    def _holds(self, folder: Path, name: str) -> bool:
        names = self._files.listing(folder)
        return names.get(name, False) or f"{name}.py" in names

    @cached_property
    def _sites(self) -> list[Path]:
        prefixes = [self._prefix]
        config = read_text(self._prefix / "pyvenv.cfg")
        if not config:
            prefixes += [Path(os.path.expanduser("~/.local")), self._prefix / "local"]
        elif re.search(r"include-system-site-packages\s*=\s*true", config):
            prefixes += [_prefix_of(Path(home, "python")) for home in re.findall(r"(?m)^home\s*=\s*(.+)", config)]
        return [site for prefix in prefixes for pattern in _SITE_FOLDERS for site in sorted(prefix.glob(pattern))]

    @cached_property
    def _editables(self) -> tuple[list[Path], str]:
        """The folders that .pth files add, and the text of the import hooks that they install."""
        folders, hooks = [], []
        for site in self._sites:
            for name in sorted(name for name in self._files.listing(site) if name.endswith(".pth")):
                for line in read_text(site / name).split("\n"):
                    if hook := _MAPPING_HOOK.match(line):
                        hooks.append(read_text(site / f"{hook[1]}.py"))
                    elif line.strip() and not line.startswith(("#", "import ", "import\t")) and "\0" not in line:
                        folders.append(real(site / line.strip()))
        return [folder for folder in folders if not folder.name.endswith(("-packages", ".egg"))], "\n".join(hooks)


def environments(files: Files, python: Path | None, root: Path) -> Iterator[Environment]:
    """Where to look for a project's packages, the likeliest first."""
    if python is not None:
        yield Environment(files, _prefix_of(python), python)
        return
    own = Path(sys.executable)
    active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    for prefix in dict.fromkeys([*active, root / ".venv", _prefix_of(own)]):
        trusted = prefix in active or prefix == _prefix_of(own)
        candidates = (prefix / name for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
        yield Environment(files, prefix, next(filter(os.path.exists, candidates), None) if trusted else None)


def _prefix_of(python: Path) -> Path:
    folder = python.absolute().parent
    return folder.parent if folder.name in ("bin", "Scripts") else folder


def _ask_jedi(python: Path, prefix: Path, name: str) -> Path | None:
    import jedi

    # Otherwise jedi imports, and so runs, any module called `gi`.
    jedi.settings.auto_import_modules = []
    try:
        environment = jedi.create_environment(str(python), safe=False)
        project = jedi.Project(prefix, smart_sys_path=False, load_unsafe_extensions=False)
        script = jedi.Script(f"import {name}", project=project, environment=environment)
        paths = [Path(found.module_path) for found in script.infer(1, len("import ")) if found.module_path]
    # jedi's failures in a broken environment have no common class, and a package that is not found is only unknown.
    except Exception:
        return None
    return next((path.parent if path.stem == "__init__" else path for path in paths if path.suffix == ".py"), None)
