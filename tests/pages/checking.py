"""The checker, asked about a script that stands alone in a folder."""

from rankwise.checker.checker import Checker
from rankwise.source.edits import applied


class Script:
    def __init__(self, folder, text):
        self.folder = folder
        self.text = text
        path = folder / "train.py"
        path.write_text(text, encoding="utf-8")
        self._checker = Checker([folder])
        report = self._checker.check(path)
        assert not report.errors
        assert not report.syntax_errors
        self._source = report.source
        self.findings = report.findings
        self.rules = [finding.rule for finding in report.findings]
        self.fixes = [fix for finding in report.findings for fix in finding.fixes]

    def after(self, fix):
        return Script(self.folder, applied(self._source, self._checker.edits(fix)).text)

    def after_all_fixes(self):
        fixed = self._checker.fixed(self._source, unsafe=True, hints=True)
        assert not fixed.refusals
        return Script(self.folder, fixed.source.text)
