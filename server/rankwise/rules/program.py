"""Runs the analysis once, and every rule on its facts."""

from rankwise.analysis.project import Project
from rankwise.rules.finding import Outcome
from rankwise.source.source import Source


def check_program(entry: Source, project: Project) -> Outcome:
    return Outcome()
