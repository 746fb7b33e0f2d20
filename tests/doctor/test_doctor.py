import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rankwise.doctor import all_reduce, machine
from rankwise.doctor.all_reduce import Attempt
from rankwise.doctor.checks import quick_warnings
from tests.doctor.machines import two_gpus
from tests.runtime.processes import Marked


def doctor(*arguments, variables, prefix=()):
    command = [*prefix, sys.executable, "-m", "rankwise", "doctor", *arguments]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)


def one_process_config(folder):
    (folder / "accelerate").mkdir()
    (folder / "accelerate/default_config.yaml").write_text("distributed_type: 'NO'\nnum_processes: 1\n")
    return {"HF_HOME": str(folder)}


def test_a_real_all_reduce_on_a_machine_with_problems(tmp_path):
    pytest.importorskip("torch")
    variables = two_gpus(tmp_path) | one_process_config(tmp_path) | {"NCCL_SOCKET_IFNAME": "nothing0"}
    few_files = ("sh", "-c", 'ulimit -n 256; exec "$@"', "-")
    result = doctor("--output-format=json", "--nproc=4", "--time-limit=200", variables=variables, prefix=few_files)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    expected = {"open-files": "warning", "gpus": "error", "accelerate-config": "warning", "nccl-variables": "error"}
    expected |= {"libraries": "ok", "all-reduce": "ok"}
    assert {name: checks[name]["status"] for name in expected} == expected
    assert all(bool(check["remedy"]) == (check["status"] in ("warning", "error")) for check in checks.values())
    assert {"kernel", "shared-memory"} <= checks.keys()
    assert result.returncode == 1


def test_it_says_what_it_could_not_check(tmp_path):
    venv.create(tmp_path)
    result = doctor("--python", str(tmp_path / "bin/python"), variables={"PATH": str(tmp_path)})
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["not", "checked", "all-reduce", "It", "needs", "torch."] in lines
    assert ["not", "checked", "gpus"] in [line[:3] for line in lines]
    assert "Remedy: Install it" in result.stdout


def test_an_all_reduce_that_hangs_is_given_up_and_leaves_no_process(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("device = str\n")
    (tmp_path / "torch/distributed.py").write_text(
        "import time\nis_nccl_available = bool\ndef init_process_group(*_, **__): time.sleep(3600)\n"
    )
    processes = Marked()
    attempt = all_reduce.attempt(sys.executable, {"PYTHONPATH": str(tmp_path), **processes.variables}, 0.2)
    assert attempt == Attempt("gloo", "did not finish in 0.2 s", too_slow=True)
    assert processes.pids() == []


@pytest.mark.parametrize(
    ("source", "within", "status", "reinstall"),
    [("import time; time.sleep(3600)", 0.2, "warning", False), ("raise OSError('no libcudnn')", 200, "error", True)],
    ids=["slow", "broken"],
)
def test_only_a_broken_torch_is_to_be_installed_again(tmp_path, source, within, status, reinstall):
    (tmp_path / "torch.py").write_text(source)
    variables = {"PYTHONPATH": str(tmp_path)}
    [check] = all_reduce.check(lambda each: all_reduce.attempt(sys.executable, each, 1, within), variables)
    assert (check.status, "Install torch again" in check.remedy) == (status, reinstall)


def test_a_failed_ranks_error_is_quoted_and_not_the_warning_after_it():
    log = (
        "[rank1]: Traceback (most recent call last):\n"
        "[rank1]: torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled system error\n"
        "[rank1]: ncclSystemError: System call failed.\n"
        "[rank1]: Last error:\n"
        "[rank1]: Call to ibv_reg_mr failed with error Cannot allocate memory\n"
        "[rank1]:[W101 10:00:00.1 ProcessGroupNCCL.cpp:1] Warning: WARNING: destroy_process_group() was not called\n"
    )
    [check] = all_reduce.check(lambda _: Attempt("nccl", f"failed: {all_reduce.error_in(log)}"), {})
    assert "DistBackendError" in check.message
    assert "destroy_process_group" not in check.message
    assert "ulimit -l" in check.remedy


@pytest.mark.parametrize(("cured", "said"), [(True, "NCCL_P2P_DISABLE=1"), (False, "NCCL_DEBUG=INFO")])
def test_nccl_is_tried_again_without_peer_to_peer(cured, said):
    def run(variables):
        return Attempt("nccl", None if cured and variables.get("NCCL_P2P_DISABLE") else "did not finish in 30 s")

    [check] = all_reduce.check(run, {})
    assert check.status == "error"
    assert said in check.remedy


@pytest.mark.parametrize(
    ("check", "status"),
    [
        (machine.kernel("Linux", "5.4.0-150-generic"), "warning"),
        (machine.kernel("Linux", "5.15.0"), "ok"),
        (machine.kernel("Darwin", "23.1.0"), "skipped"),
        (machine.shared_memory((64 << 20, 64 << 20)), "warning"),
        (machine.shared_memory((64 << 30, 1 << 20)), "warning"),
        (machine.shared_memory((8 << 30, 8 << 30)), "ok"),
        (machine.open_files(-1), "ok"),
        (machine.nccl_variables({"NCCL_SOCKET_IFNAME": "eth,ib"}, ["lo", "eth0"]), "ok"),
        (machine.nccl_variables({"NCCL_SOCKET_IFNAME": "=eth"}, ["lo", "eth0"]), "error"),
        (machine.nccl_variables({"NCCL_SOCKET_IFNAME": "^docker"}, ["lo"]), "ok"),
        (machine.nccl_variables({"NCCL_P2P_DISABLE": "1"}, []), "warning"),
        (machine.libraries("python", (3, 12, 0), {"torch": "2.1.2+cu121"}), "warning"),
        (machine.libraries("python", (3, 12, 0), {"torch": "2.10.0", "transformers": "5.0.0"}), "warning"),
        (machine.libraries("python", (3, 12, 0), {"torch": "2.4.0", "accelerate": "0.34.0"}), "ok"),
        (machine.libraries("python", (3, 12, 0), {"torch": "2.4.0", "accelerate": "0.33.0"}), "warning"),
        (machine.libraries("python", (3, 12, 0), {"torch": ""}), "ok"),
        (machine.accelerate_config(Path(), {"distributed_type": "MULTI_GPU", "num_processes": "4"}), "ok"),
    ],
)
def test_judgements(check, status):
    assert check.status == status


def test_the_gpu_list_honours_the_visible_devices(tmp_path):
    variables = two_gpus(tmp_path) | {"CUDA_VISIBLE_DEVICES": "GPU-bb,0,7,1"}
    assert json.loads(doctor("--list-gpus", "--output-format=json", variables=variables).stdout)["gpus"] == [
        {"index": 1, "uuid": "GPU-bb22", "name": "NVIDIA GB10", "free_mib": None, "total_mib": None},
        {"index": 0, "uuid": "GPU-aa11", "name": "NVIDIA H100", "free_mib": 80500, "total_mib": 81559},
    ]


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("torchrun --nproc_per_node=4 train.py", "4 processes would share 2"),
        ("accelerate launch train.py", "only one process"),
        ("torchrun --nproc-per-node 2 train.py", None),
        ("accelerate launch --multi_gpu --num_processes 4 --num_machines 2 train.py", None),
    ],
)
def test_warnings_at_the_start_of_a_job(tmp_path, command, warning):
    variables = two_gpus(tmp_path) | one_process_config(tmp_path)
    about_the_machine = quick_warnings([], variables, tmp_path)
    warnings = [each for each in quick_warnings(command.split(), variables, tmp_path) if "/dev/shm" not in each]
    assert [warning in each for each in warnings if each not in about_the_machine] == ([True] if warning else [])
