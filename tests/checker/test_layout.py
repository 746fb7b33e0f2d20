import pytest

from rankwise.checker.files import Files
from rankwise.checker.layout import MAX_IMPORTERS, Layout
from tests.checker.projects import notebook, write

FSDP = "compute_environment: LOCAL_MACHINE\r\ndistributed_type: 'FSDP'  # was MULTI_GPU\r\n"


def entries(folder, name, workspace=()):
    return [path.relative_to(folder).as_posix() for path in Layout(Files(), workspace, None).entries(folder / name)]


def strategies(folder, name):
    return [(one.name, one.origin, one.sharded) for one in Layout(Files(), [folder], None).strategies(folder / name)]


@pytest.mark.parametrize(
    "statement",
    [
        "import pkg.io",
        "import os, pkg.io as io",
        "from pkg import io",
        "from pkg.io import *",
        "from pkg import (\n    a,  # first\n    io as other,\n)",
        "from pkg import a, \\\n    io",
        "from pkg \\\n    import io",
        "def f():\n\tfrom .pkg.io import save",
        "try: import pkg.io\nexcept ImportError: pass",
        "x = 1; from pkg import io",
    ],
)
def test_every_spelling_of_an_import_makes_an_importer(tmp_path, statement):
    write(tmp_path, {"pkg/io.py": "", "train.py": statement, "other.py": "import io\n# import pkg.io\n"})
    assert entries(tmp_path, "pkg/io.py") == ["pkg/io.py", "train.py"]


def test_importers_come_nearest_first_and_cycles_end(tmp_path):
    write(tmp_path, {"c.py": "import a", "b.py": "import c", "a.py": "import b", "n.ipynb": notebook("import a")})
    assert entries(tmp_path, "c.py") == ["c.py", "b.py", "a.py", "n.ipynb"]


def test_the_number_of_importers_is_bounded(tmp_path):
    write(tmp_path, {"base.py": ""} | {f"user{n}.py": "import base" for n in range(MAX_IMPORTERS + 20)})
    assert len(entries(tmp_path, "base.py")) == MAX_IMPORTERS + 1


@pytest.mark.parametrize("marker", [".git/HEAD", "pyproject.toml", "setup.py"])
def test_a_marker_makes_a_project_wherever_the_check_starts(tmp_path, marker):
    write(tmp_path, {marker: "", "lib/io.py": "", "scripts/train.py": "import lib.io"})
    assert entries(tmp_path, "lib/io.py") == ["lib/io.py", "scripts/train.py"]


def test_a_home_folder_is_never_searched(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {".git/HEAD": "", "a.py": "", "b.py": "import a", "deep/c.py": "from .. import a"})
    assert entries(tmp_path, "a.py", [tmp_path]) == ["a.py", "b.py"]


def test_scripts_in_a_home_folder_count_as_importers_for_one_who_works_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {"lib/io.py": "", "train.py": "import lib.io"})
    assert entries(tmp_path, "lib/io.py", [tmp_path]) == ["lib/io.py", "train.py"]


def test_a_folder_that_git_ignores_is_its_own_project(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch", "scratch/a.py": "", "scratch/b.py": "import a"})
    assert entries(tmp_path, "scratch/a.py") == ["scratch/a.py", "scratch/b.py"]


def test_strategies_come_from_accelerate_and_deepspeed_files(tmp_path):
    configs = {
        "configs/fsdp.yaml": FSDP,
        "configs/gpu.yml": "distributed_type: MULTI_GPU",
        "configs/no_shard.yaml": FSDP + "fsdp_config:\n  fsdp_sharding_strategy: NO_SHARD\n",
        "configs/one.yaml": "# distributed_type: FSDP\ndistributed_type: 'NO'",
        "configs/zero2.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config:\n  zero_stage: 2\n",
        "configs/zero3.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config:\n  deepspeed_config_file: ds/3.json\n",
        "ds/3.json": '{"zero_optimization": {"stage3_max_live_parameters": 1, "stage": 3}}',
        "data.json": '{"stage": 3}',
        "binary.yaml": b"\0\xff",
    }
    assert strategies(write(tmp_path, {"src/train.py": "", "configs/__init__.py": ""} | configs), "src/train.py") == [
        ("fsdp", "configs/fsdp.yaml", True),
        ("ddp", "configs/gpu.yml", False),
        ("fsdp", "configs/no_shard.yaml", False),
        ("deepspeed", "configs/zero2.yaml", False),
        ("deepspeed", "configs/zero3.yaml", True),
        ("deepspeed", "ds/3.json", True),
    ]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", "{distributed_type: FSDP, fsdp_config: {fsdp_sharding_strategy: 3}}", ("fsdp", False)),
        ("a.yaml", "\ufeffdistributed_type:\r\n  FSDP\r\n", ("fsdp", True)),
        ("a.yaml", "kind: &kind MULTI_GPU\ndistributed_type: *kind", ("ddp", False)),
        ("a.yaml", "z: &z {zero_stage: 3}\nx: {distributed_type: DEEPSPEED, c: {<<: *z}}", ("deepspeed", True)),
        ("a.yaml", "distributed_type: FSDP\nfsdp_config: {fsdp_reshard_after_forward: false}", ("fsdp", True)),
        ("a.yaml", "&all {again: *all, distributed_type: MULTI_GPU}", ("ddp", False)),
        ("a.json", '{\n\t"zero_optimization": {\n\t\t"stage":3,\n\t},\n}', ("deepspeed", True)),
        ("a.yaml", "distributed_type: NO", None),
        ("a.yaml", "help: |\n  distributed_type: FSDP\n", None),
        ("a.yaml", "distributed_type: [FSDP", None),
        ("a.yaml", "distributed_type: FSDP\nmade: 2024-13-45", None),
        ("a.yaml", "distributed_type: " + "[" * 3000, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_configuration_files_are_read_as_yaml(tmp_path, name, text, expected):
    found = strategies(write(tmp_path, {"train.py": "", name: text}), "train.py")
    assert found == ([(expected[0], name, expected[1])] if expected else [])


def test_a_neighbours_configuration_does_not_apply(tmp_path):
    write(tmp_path, {"big/train.py": "", "big/configs/fsdp.yaml": FSDP, "small/train.py": ""})
    assert strategies(tmp_path, "big/train.py") == [("fsdp", "big/configs/fsdp.yaml", True)]
    assert strategies(tmp_path, "small/train.py") == []


def test_declared_strategies_override_what_is_detected(tmp_path):
    write(tmp_path, {"train.py": "", "fsdp.yaml": FSDP, "rankwise.toml": "strategies = ['ddp']"})
    assert strategies(tmp_path, "train.py") == [("ddp", "rankwise.toml", False)]


def test_tests_are_told_by_names_below_the_root(tmp_path):
    tests = ["test_a.py", "lib/a_test.py", "conftest.py", "tests/data/a.py", "lib/test/a.py"]
    others = ["test.py", "latest.py", "lib/contest_a.py", "testing/a.py"]
    root = write(tmp_path / "tests/project", dict.fromkeys(["pyproject.toml", *tests, *others], ""))
    layout = Layout(Files(), [root], None)
    assert [name for name in tests + others if layout.is_test(root / name)] == tests
