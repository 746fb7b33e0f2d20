"""Ranks that come late to a stop, or are in another iteration. `syncTimeout` has its default here."""

from tests.dap.plain import launch
from tests.runtime.processes import row_of


def test_a_slow_rank_is_shown_on_its_way_and_joins_the_same_stop(client, tmp_path):
    launch(client, tmp_path, "slow", ["first"], syncTimeout=None)
    on_its_way = r"rank 0 \(on its way, plain.py:\d+\)"
    assert client.next_stop(1)["threadId"] == 2
    client.wait_for_threads(on_its_way, "rank 1")
    (group, _) = client.request("rankwise/ranks")["groups"]
    assert (group["state"], group["description"].startswith("on its way, plain.py:")) == ("running", True)

    client.step(1, ranks=1)
    client.step(1, ranks=1)
    (tmp_path / "saved-0").touch()
    assert client.wait(lambda: client.stopped.get(1), "rank 0")["preserveFocusHint"]
    assert client.marks() == ["third", "third"], "it has made up both steps"

    client.resume()
    assert client.next_stop(1)["threadId"] == 2
    client.wait_for_threads(on_its_way, "rank 1")
    assert client.watch("step", 1) == "1"
    client.resume()
    assert client.next_stop(1)["threadId"] == 2
    (tmp_path / "saved-1").touch()
    client.wait(lambda: client.stopped.get(1), "rank 0")
    assert client.console("step") == "ranks 0-1: 2", "it has not stopped in the iteration that rank 1 had left"
    client.resume()
    client.finish()
    assert len(client.focus_changes) == 5


def test_ranks_in_different_iterations_are_said_to_be(client, tmp_path):
    marks = [("counted", {"condition": "micro == RANK"}), ("uncounted", {"condition": "item == 'bc'[RANK]"})]
    launch(client, tmp_path, "drift", marks)
    client.next_stop()
    warning = "Not at the same point: rank 0 (micro = 0), rank 1 (micro = 1)."
    view, row = client.request("rankwise/ranks"), row_of(client.script, "counted")
    assert view["warning"] == warning
    assert [group["description"] for group in view["groups"]] == [
        f"stopped, plain.py:{row}, micro = {n}" for n in (0, 1)
    ]
    assert client.console("RANK > 5") == f"ranks 0-1: False\n{warning}"
    table = client.compare("RANK > 5")
    assert table["warning"] == table["notes"][0] == warning
    assert table["taken"] == f"Taken at stop 1, plain.py:{row} in drift, with micro = 0 on rank 0."

    client.resume()
    client.next_stop()
    assert client.request("rankwise/ranks")["warning"] == (
        "Not at the same point: rank 0 (pass 2 of the breakpoint), rank 1 (pass 3 of the breakpoint)."
    )
