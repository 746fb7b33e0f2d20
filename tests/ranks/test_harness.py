"""The proofs are worth what the harness's verdicts are."""

START = "import time\nimport torch.distributed as dist\ndist.init_process_group()\n"


def test_a_slow_rank_is_no_hang(run):
    ranks = run(START + "time.sleep(dist.get_rank())\ndist.barrier()\n")
    assert [rank.state for rank in ranks] == ["ok", "ok"]


def test_waiting_for_a_rank_that_has_ended_is_a_hang(run):
    waiting, ended = run(START + "if dist.get_rank() == 0:\n    dist.barrier()\ndist.destroy_process_group()\n")
    assert (waiting.state, waiting.waits_in, waiting.line) == ("hung", "barrier", "dist.barrier()")
    assert ended.state == "ok"


def test_a_process_that_dies_is_reported(run):
    (rank,) = run("import os\nos._exit(7)\n", launcher="python")
    assert (rank.state, rank.error) == ("killed", "exit 7")
