"""File patterns as .gitignore writes them."""

import re
from collections.abc import Iterable
from pathlib import Path


class Patterns:
    def __init__(self, folder: Path, lines: Iterable[str]) -> None:
        from pathspec import GitIgnoreSpec

        self._prefix = folder.as_posix().rstrip("/") + "/"
        self.invalid: list[str] = []
        self._patterns: list[tuple[re.Pattern[str], bool]] = []
        for line in lines:
            try:
                parsed = GitIgnoreSpec.from_lines([line]).patterns
            except (ValueError, re.error):
                self.invalid.append(line)
            else:
                self._patterns += [(one.regex, one.include) for one in parsed if one.regex and one.include is not None]
        self._patterns.reverse()

    def verdict(self, path: Path, is_folder: bool = False) -> bool | None:
        """True if the last pattern that fits names the path, False if it is a `!` pattern, None if none fits."""
        text = path.as_posix()
        if not text.startswith(self._prefix):
            return None
        relative = text[len(self._prefix) :] + ("/" if is_folder else "")
        return next((include for regex, include in self._patterns if regex.search(relative)), None)
