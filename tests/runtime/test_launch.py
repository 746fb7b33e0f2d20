"""The command that a launch configuration becomes, also on a machine with GPUs."""

import pytest

from rankwise.dap.options import read_options
from rankwise.runtime.node.launch import prepare
from tests.doctor.machines import two_gpus


def command_for(folder, **configuration):
    pytest.importorskip("accelerate")
    (folder / "train.py").touch()
    variables = {**two_gpus(folder), "HF_HOME": str(folder), "ACCELERATE_USE_CPU": None}
    return prepare(read_options({"program": str(folder / "train.py"), "env": variables, **configuration}).launch)


def test_one_rank_for_each_gpu(tmp_path):
    command = command_for(tmp_path, gpus=[1], args="--lr '1 2'", launcherArgs=["--tee", 3])
    assert command.words[1:5] == ["-m", "torch.distributed.run", "--nproc-per-node", "1"]
    assert command.words[-5:] == ["--tee", "3", str(tmp_path / "train.py"), "--lr", "1 2"]
    assert command.environment["CUDA_VISIBLE_DEVICES"] == "1"
    assert "ACCELERATE_USE_CPU" not in command.environment
    assert command_for(tmp_path, gpus=[]).environment["ACCELERATE_USE_CPU"] == "true"


def test_a_port_is_picked_only_for_one_node(tmp_path):
    assert "--master-port" in command_for(tmp_path).words
    assert "--master-port" not in command_for(tmp_path, launcherArgs="--nnodes=2").words


def test_accelerates_configuration_does_not_override_the_chosen_gpus(tmp_path):
    assert "--gpu_ids all" in " ".join(command_for(tmp_path, launcher="accelerate", gpus=[0, 1]).words)
    assert "--gpu_ids" not in command_for(tmp_path, launcher="accelerate").words


def test_accelerate_keeps_the_users_strategy(tmp_path):
    (tmp_path / "fsdp.yaml").write_text("distributed_type: FSDP\nnum_processes: 8\n")
    assert "--multi_gpu" in command_for(tmp_path, launcher="accelerate").words
    for arguments in ("--config_file fsdp.yaml", "--use-fsdp"):
        assert "--multi_gpu" not in command_for(tmp_path, launcher="accelerate", launcherArgs=arguments).words
