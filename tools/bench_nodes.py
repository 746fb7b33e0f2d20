"""How soon a large job gets its verdict through a shared folder, and what it writes: python -m tools.bench_nodes

The watchers and their files are real. The ranks are made up, so that all nodes fit into one process.
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from rankwise.runtime.monitor import Limits
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.settings import RECORDER_SIZE
from rankwise.runtime.sharing.background import until
from rankwise.runtime.sources.shared_folder import SharedFolder
from tests.runtime.simulated import SimulatedNode
from tests.runtime.snapshots import op, queued, works

STACK = tuple(Frame(f"/project/layer{depth}.py", 10 + depth, "forward") for depth in range(30))
HEALTHY_FOR = 30


def looks(fault):
    """That of the odd rank, and that of the rest. Each has a full recorder."""
    tensor = {"shape": (1024, 1024), "dtype": "float32", "stack": STACK[:5]}
    finished = [op("all_reduce", number, **tensor) for number in range(1, RECORDER_SIZE)]
    usual = queued(0, op("all_reduce", RECORDER_SIZE, **tensor), finished=finished).look
    odd = queued(
        0, *([op("broadcast", RECORDER_SIZE, **tensor)] if fault == "deadlock" else []), finished=finished
    ).look
    odd = odd if fault == "deadlock" else replace(odd, threads=works(0).look.threads)
    return [replace(each, threads=(replace(each.threads[0], stack=STACK),)) for each in (odd, usual)]


async def measure(fault, count, ranks, hang_after, folder, written):
    world, (odd, usual) = count * ranks, looks(fault)
    numbers = (range(index * ranks, (index + 1) * ranks) for index in range(count))
    nodes = [SimulatedNode(folder, f"node{each[0] // ranks}", each, world, Limits(hang_after)) for each in numbers]
    await asyncio.sleep(HEALTHY_FOR - 10)
    at_start = written.copy()
    await asyncio.sleep(10)
    healthy = written["files"] - at_start["files"]
    suspects = [world - 3]
    if fault == "lost node":
        suspects = [rank.number for rank in nodes[-1].ranks]
        nodes.pop().close()
    for rank in (rank for node in nodes for rank in node.ranks):
        rank.stand(odd if rank.number in suspects else usual)
    due = time.monotonic() + hang_after
    assert await until(lambda: all(node.kept for node in nodes), hang_after + 300)
    assert sum(len(node.printed) for node in nodes) == 1
    verdict = "deadlock" if fault == "deadlock" else "straggler"
    assert all((node.kept[0]["verdict"], node.kept[0]["suspects"]) == (verdict, suspects) for node in nodes)
    print(
        f"{fault}: the last node has the verdict {max(node.has_report_at for node in nodes) - due:.1f} s after "
        f"--hang-after. For each node: {at_start['files'] / count:.1f} files at the start, {healthy / count:.1f} while "
        f"healthy, {(written['files'] - at_start['files']) / count:.0f} with "
        f"{(written['bytes'] - at_start['bytes']) / count / 1e3:.0f} kB until the verdict.",
        flush=True,
    )
    for node in nodes:
        node.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--ranks", type=int, default=8, help="on each node")
    parser.add_argument("--hang-after", type=float, default=60)
    parser.add_argument("--fault", choices=("deadlock", "straggler", "lost node"), action="append")
    parser.add_argument("--folder", help="where to make the shared folder, such as on NFS")
    arguments = parser.parse_args()
    written, post = Counter(), SharedFolder.post

    def counting(self, part, name, compose):
        post(self, part, name, compose)
        written.update(files=1, bytes=(self.root / part / name).stat().st_size)

    SharedFolder.post = counting
    for fault in arguments.fault or ("deadlock", "straggler", "lost node"):
        written.clear()
        with tempfile.TemporaryDirectory(dir=arguments.folder, ignore_cleanup_errors=True) as folder:
            asyncio.run(measure(fault, arguments.nodes, arguments.ranks, arguments.hang_after, Path(folder), written))


if __name__ == "__main__":
    main()
