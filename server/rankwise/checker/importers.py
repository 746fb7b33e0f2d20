"""Which files import a file. Reads import statements as text, and resolves only those that could mean the file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rankwise.checker.files import Files
from rankwise.checker.modules import Modules

# Starting at the rare word makes the search several times quicker than starting at each line.
_IMPORT = re.compile(r"import\b[ \t]*(\([^)]{0,20000}\)|(?:[^\n#;\\]|\\\n)*)")
_BEFORE = re.compile(r"(?:^|[:;])\s*(?:from\b\s*(\.*)\s*([\w.]*)(?:\s|\\\n)*)?$")
_COMMENT = re.compile(r"#.*")
_NAME = re.compile(r"(?:^|,)[\s(\\]*([\w.]+)")

Import = tuple[str, int]
"""A dotted name that may be a module, and the number of dots before it."""


class Importers:
    def __init__(self, files: Files, modules: Modules, programs: Iterable[Path]) -> None:
        self._files = files
        self._modules = modules
        self._imports: dict[Path, dict[str, list[Import]]] = {}
        self._mentions: defaultdict[str, set[Path]] = defaultdict(set)
        self._direct: dict[Path, list[Path]] = {}
        self._direct_by_word: defaultdict[str, list[Path]] = defaultdict(list)
        self._stale = set(programs)

    def forget(self, path: Path) -> None:
        if path in self._imports:
            self._stale.add(path)

    def of(self, path: Path) -> list[Path]:
        """The files that import this one directly."""
        if path.suffix != ".py":
            return []
        while self._stale:
            self._read(self._stale.pop())
        if path not in self._direct:
            word = path.parent.name if path.stem == "__init__" else path.stem
            self._direct_by_word[word].append(path)
            self._direct[path] = sorted(
                importer
                for importer in self._mentions.get(word, ())
                if any(self._modules.find(*imported, importer) == path for imported in self._imports[importer][word])
            )
        return self._direct[path]

    def _read(self, path: Path) -> None:
        text = self._files.text(path)
        by_word: dict[str, list[Import]] = {}
        for name, level in dict.fromkeys(_imports(text)):
            word = name.rpartition(".")[2] or path.parents[min(level, len(path.parents)) - 1].name
            by_word.setdefault(word, []).append((name, level))
        earlier, self._imports[path] = self._imports.get(path, {}), by_word
        for word in earlier:
            self._mentions[word].discard(path)
            if not self._mentions[word]:
                del self._mentions[word]
        for word in by_word:
            self._mentions[word].add(path)
        # Even an import that reads as before may mean another file, by a change to `sys.path`.
        for word in (*earlier, *by_word):
            for imported in self._direct_by_word.pop(word, ()):
                del self._direct[imported]


def _imports(text: str) -> Iterator[Import]:
    for match in _IMPORT.finditer(text):
        start = text.rfind("\n", max(match.start() - 300, 0), match.start())
        if text[start - 1 : start] == "\\":
            start = text.rfind("\n", 0, start)
        before = _BEFORE.search(text[max(start + 1, match.start() - 300) : match.start()])
        if before is None:
            continue
        names = _NAME.findall(_COMMENT.sub("", match[1]) if "#" in match[1] else match[1])
        dots, module = before.groups()
        if dots is None:
            # `import a.b` binds `a` as well.
            yield from ((name, 0) for dotted in names for name in (dotted, dotted.partition(".")[0]) if name)
        elif dots or module:
            yield module, len(dots)
            yield from ((f"{module}.{name}" if module else name, len(dots)) for name in names if "." not in name)
