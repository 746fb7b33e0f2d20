import ast
import random
import warnings
from pathlib import Path

import pytest

from rankwise.source.source import Source

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


def read(text, earlier=None):
    source = Source.of(Path("train.py"), text)
    if earlier:
        source.succeeds(earlier)
    return source


def code(source):
    return ast.unparse(source.tree).replace("__unreadable__", "?").replace("\n\n", "\n")


def assert_positions_are_true(source):
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Name) and node.lineno not in source.damaged:
            assert source.segment(node) == node.id, source.text


@pytest.mark.parametrize(
    ("text", "survives"),
    [
        ("a()\nb(1,\nc()\n", "a()\npass\nc()"),
        ("a()\nb(1,\n  2\nc(3)\n", "a()\npass\nc(3)"),
        ("model = wrap(model.\nmodel.save()\n", "model = ?\nmodel.save()"),
        ("x = 'open\ny()\n", "x = ?\ny()"),
        ('def f():\n    """open\n    y()\nz()', "def f():\n    pass\n    y()\nz()"),
        ('"""\na()\n"""Doc\nstring."""\nb()', "pass\na()\n'Doc\\nstring.'\nb()"),
        ("class A:\n [\n    def f():\n        a()\n", "class A:\n    pass\n    def f():\n        a()"),
        ("if\xa0x:\n\xa0\xa0a(b,\xa0c)\n \xa0d()\ne()", "if x:\n    a(b, c)\n    d()\ne()"),
        ("a())\nb()\n", "pass\nb()"),
        ("print 'old'\nb()\n", "pass\nb()"),
        ("if rank == 0\n    save()\nb()\n", "if rank == 0:\n    save()\nb()"),
        ("if rank ==:\n    save()\nelse:\n    wait()\n", "if ?:\n    pass\nelse:\n    wait()"),
        ("if is_main(:\n    save()\nb()\n", "if ?:\n    pass\nb()"),
        ("@main\ndef f(a,,):\n    x()\ndef g():\n    y()\n", "@main\ndef _():\n    pass\ndef g():\n    y()"),
        ("for x in y:  # soon\nb()\n", "for x in y:\n    pass\nb()"),
        ("try:\n    a()\nb()\n", "if 1:\n    a()\nb()"),
        ("a()\nelse:\n    b()\nc()\n", "a()\nc()"),
        ("@decorator\nb()\n", "b()"),
        ("match x:\n    case 1:\n        a()\n    case (:\n        b()\n", "match x:\n    case 1:\n        a()"),
        ("match x:\nb()\n", "b()"),
        ("def f():\n    a()\n\tb()\n", "def f():\n    a()\n    b()"),
        ("def f():\n    a()\n  b()\n    c()\nd()\n", "def f():\n    a()\n    b()\n    c()\nd()"),
        ("  a()\n  b()\n", "a()\nb()"),
        ("<<<<<<< HEAD\na()\n=======\nb()\n>>>>>>> main\n", "pass\na()\npass\nb()\npass"),
        ("a()\nb = \\", "a()\nb = ?"),
    ],
)
def test_a_syntax_error_costs_only_its_statement(text, survives):
    source = read(text)
    assert len(source.problems) == 1
    assert code(source) == survives
    assert_positions_are_true(source)


def test_a_function_pasted_with_two_indentations_stays_whole():
    source = read(
        "def main():\n set_up()\n é = load()\n\n    wrap(é)\n    if é:\n        stop(é)\n    run()\nafter()\n"
    )
    main, after = source.tree.body
    statements = ["set_up()", "é = load()", "wrap(é)", "if é:\n        stop(é)", "run()"]
    assert [source.segment(statement) for statement in main.body] == statements
    assert source.segment(after) == "after()"
    assert (source.problems[0].message, source.problems[0].span.line, source.damaged) == ("unexpected indent", 5, set())


def test_type_parameters_cost_nothing_on_an_older_python():
    source = read("class Box[T]:\n    def get[U](self, key: U):\n        return fetch(key)\n")
    call = source.tree.body[0].body[0].body[0].value
    assert source.segment(call) == "fetch(key)"


def test_odd_escapes_make_no_noise():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not read("x = '\\d'\ny = 1if x else 2\n").problems
    assert not caught


@pytest.mark.parametrize(
    "nested",
    ["x = " + "(" * 5000 + ")" * 5000, "x = " + "-" * 50_000 + "1", "".join(" " * n + "if x:\n" for n in range(1500))],
    ids=["brackets", "operators", "blocks"],
)
def test_nesting_past_the_parsers_limit_costs_only_its_statement(nested):
    source = read(f"before()\n{nested}\nafter()\n")
    assert source.problems
    assert [source.segment(source.tree.body[index]) for index in (0, -1)] == ["before()", "after()"]


def test_the_last_readable_version_stands_in_for_a_half_typed_statement():
    script = "if {}:\n    save()\nmodel = {}\nuse(model)\n"
    source = read(script.format("main", "wrap(model)"))
    whole = code(source)
    for test, value in [("main and", "wrap(model)"), ("main and (", "wrap(model)"), ("main and (", "wrap(model, [")]:
        source = read(script.format(test, value), source)
        assert code(source) == whole


def test_a_new_half_typed_line_borrows_nothing():
    source = read("a()\nb()\n")
    assert code(source) == "a()\nb()"
    assert code(read("a()\nc(\nb()\n", source)) == "a()\npass\nb()"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_any_damage_to_a_real_script_gives_a_tree_with_true_positions(example):
    text = example.read_text(encoding="utf-8")
    lines = text.split("\n")
    chance = random.Random(0)
    versions = [text[: chance.randrange(len(text))] for _ in range(60)]
    versions += ["\n".join(lines[:index] + lines[index + 1 :]) for index in range(len(lines))]
    for at in chance.sample(range(len(text)), 100):
        versions.append(text[:at] + chance.choice([*"([{}])'\"\\:\t\f\n #@é😀", '"""', ""]) + text[at + 1 :])
    for version in versions:
        source = read(version)
        assert source.tree.body or len(version) < 500
        assert_positions_are_true(source)
