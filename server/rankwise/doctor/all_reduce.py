"""Has two real ranks add up a tensor, within a time limit."""

import contextlib
import itertools
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rankwise.doctor.check import Check
from rankwise.runtime.diagnosis import causes

_RANK_MARK = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_WARNING = re.compile(r"^\[W\d* |Warning: ")
_EXCEPTION = re.compile(r"(?!nccl)[\w.]+(Error|Exception): ")
# Large enough that NCCL uses the transport that gradients would.
_RANK = """
import datetime, os, pathlib, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
import torch, torch.distributed as dist
rank, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
backend = "nccl" if dist.is_nccl_available() and torch.cuda.device_count() >= 2 else "gloo"
(folder / f"backend-{rank}").write_text(backend)
device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
if backend == "nccl":
    torch.cuda.set_device(device)
dist.init_process_group(backend, init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
values = torch.full((1 << 20,), rank + 1.0, device=device)
dist.all_reduce(values)
if not bool((values == 3).all()):
    print("all_reduce gave a wrong sum", file=sys.stderr, flush=True)
    os._exit(1)
(folder / f"done-{rank}").touch()
threading.Event().wait()
"""


@dataclass(frozen=True)
class Attempt:
    backend: str | None
    """None if torch could not even be imported."""
    problem: str | None
    too_slow: bool = False
    """Nothing has failed: the time ran out."""


def attempt(python: str, environment: Mapping[str, str], limit: float, import_within: float = 180.0) -> Attempt:
    """The limit counts from when both ranks have imported torch, which can be slow on a network drive."""
    with tempfile.TemporaryDirectory(prefix="rankwise-") as name, contextlib.ExitStack() as cleanup:
        folder, ranks = Path(name), []
        for rank in range(2):
            log = cleanup.enter_context((folder / f"log-{rank}").open("wb"))
            command = [python, "-c", _RANK, str(rank), name]
            process = subprocess.Popen(
                command, env=environment, cwd=name, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
            ranks.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)

        def both_write(prefix: str, within: float) -> bool:
            deadline = time.monotonic() + within
            while not all((folder / f"{prefix}-{rank}").exists() for rank in range(2)):
                if time.monotonic() > deadline or any(each.poll() is not None for each in ranks):
                    return False
                time.sleep(0.05)
            return True

        imported = both_write("backend", import_within)
        done = imported and both_write("done", limit)
        backend = (folder / "backend-0").read_text() if (folder / "backend-0").exists() else None
        backend = backend if imported or any(each.poll() is not None for each in ranks) else None
        if done:
            return Attempt(backend, None)
        for rank, process in enumerate(ranks):
            if process.poll() is not None:
                error = error_in((folder / f"log-{rank}").read_text(errors="replace"))
                return Attempt(backend, f"failed: {error or f'exit code {process.returncode}'}")
        return Attempt(backend, f"did not finish in {limit if imported else import_within:g} s", too_slow=True)


def error_in(log: str) -> str:
    """The last line is often only a warning that the group was not destroyed, and NCCL gives its reason last."""
    lines = [
        line for line in map(str.strip, _RANK_MARK.sub("", log).splitlines()) if line and not _WARNING.search(line)
    ]
    raised = [line for line in lines if _EXCEPTION.match(line)]
    reasons = [after for line, after in itertools.pairwise(lines) if line == "Last error:"]
    return " ".join(raised[-1:] + reasons[-1:] or lines[-1:]).removesuffix(".")


def check(run: Callable[[Mapping[str, str]], Attempt], environment: Mapping[str, str]) -> list[Check]:
    first = run(environment)
    if first.backend is None and first.too_slow:
        remedy = "Its disk may be slow. Try again, now that the files are cached, or install torch on a local disk."
        return [Check("all-reduce", "warning", f"Importing torch {first.problem}, so nothing was tried.", remedy)]
    if first.backend is None:
        return [Check("all-reduce", "error", f"Importing torch {first.problem}.", "Install torch again.")]
    what = f"An all-reduce between 2 ranks on {first.backend}"
    if first.backend != "nccl":
        remedy = "Check that the host's name resolves to one of its own addresses, or set GLOO_SOCKET_IFNAME=lo."
        result = Check("all-reduce", "error", f"{what} {first.problem}.", remedy) if first.problem else None
        unchecked = Check(
            "nccl", "skipped", "NCCL was not tried: torch sees fewer than 2 GPUs, or was built without it."
        )
        return [result or Check("all-reduce", "ok", f"{what} works."), unchecked]
    if first.problem is None:
        return [Check("all-reduce", "ok", f"{what} works, on the first two GPUs.")]
    if cause := causes.of_text(first.problem):
        return [Check("all-reduce", "error", f"{what} {first.problem}. {cause.text}", cause.remedy)]
    if environment.get("NCCL_P2P_DISABLE") != "1" and run({**environment, "NCCL_P2P_DISABLE": "1"}).problem is None:
        remedy = "Set NCCL_P2P_DISABLE=1 for now. To get the speed back, have PCI ACS or the IOMMU turned off."
        return [Check("all-reduce", "error", f"{what} {first.problem}. It works with peer-to-peer off.", remedy)]
    remedy = "Run a job with NCCL_DEBUG=INFO and read NCCL's log. Check the driver, /dev/shm and NCCL_SOCKET_IFNAME."
    return [Check("all-reduce", "error", f"{what} {first.problem}. Turning peer-to-peer off does not help.", remedy)]
