"""Parsed arguments and configurations, whose entries are the same on all ranks whatever they are called."""

from __future__ import annotations

from rankwise.analysis import heuristics
from rankwise.analysis.domain.unions import constants, items_of, objects, sequence, taint_of
from rankwise.analysis.domain.values import TUPLE, AbstractObject, Class, Const, External, Options, Value
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter import definitions
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles
from rankwise.libraries import index
from rankwise.libraries.vocabulary import Role


def is_option(owner: AbstractObject, name: str) -> bool:
    """Whether an attribute or a key of this object is known to come from the command line or a configuration file."""
    if name in heuristics.FROM_LAUNCHER:
        return False
    if type(owner) is Options and owner.declared is not None:
        return name in owner.declared
    while type(owner) is not Options and owner.parent is not None:
        owner = owner.parent
    return type(owner) is Options


def _declared(state: State) -> set[str]:
    """Those of all parsers, since a parser's groups and subcommands are not told apart."""
    return state.constants.remembered(Options, set)


@handles(Role.DECLARE_OPTION)
def _declare(state: State, made: LibraryCall) -> None:
    spellings = [made.value("dest"), *(argument.value for argument in made.arguments.positional)]
    _declared(state).update(str(name).lstrip("-").replace("-", "_") for each in spellings for name in constants(each))


@handles(Role.PARSE_OPTIONS)
def _parse(state: State, made: LibraryCall) -> Value:
    parsed = Options()
    parsed.name, parsed.declared = "parse_args", _declared(state)
    return sequence(TUPLE, (parsed, AbstractObject())) if made.title == "parse_known_args" else parsed


@handles(Role.CONFIGURATION)
def _configuration(state: State, made: LibraryCall) -> Value | None:
    return None if taint_of(made.first).may_differ else Options()


@handles(Role.PARSE_DATACLASSES)
def _parse_dataclasses(state: State, made: LibraryCall) -> Value | None:
    parsers = [parser.made for parser in objects(made.value("self")) if parser.made]
    if len(parsers) != 1 or "return_remaining_strings" in made.named:
        return None

    def parsed(cls: Value) -> Value:
        result = definitions.of_class(state, AbstractObject(), cls) if type(cls) is Class else AbstractObject()
        if isinstance(result, AbstractObject):
            result.parent = Options()
            result.type = index.type_of_class(cls.name) if type(cls) is External else result.type
        return result

    return sequence(TUPLE, tuple(map(parsed, items_of(parsers[0].first) or (parsers[0].first,))))


@handles(Role.NAMESPACE)
def _namespace(state: State, made: LibraryCall) -> Value:
    """Its constants are settings, and what they are today must not rule code out."""
    result, given = Options(), made.arguments.keywords
    result.declared = given.keys()
    result.own_store().values.update(
        {name: each.value for name, each in given.items() if type(each.value) is not Const}
    )
    return result
