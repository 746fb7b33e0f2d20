"""The hand-written rank-0-first idiom, once inline and once as a context manager."""

import json
from contextlib import contextmanager
from pathlib import Path

import torch.distributed as dist


@contextmanager
def zero_first(rank):
    if rank != 0:
        dist.barrier()
    yield
    if rank == 0:
        dist.barrier()


def cached(path, build):
    if not path.exists():
        path.write_text(json.dumps(build()))
    return json.loads(path.read_text())


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()

    if rank not in [-1, 0]:
        dist.barrier()
    vocab = cached(Path("vocab.json"), lambda: {"a": 0, "b": 1})
    if rank == 0:
        dist.barrier()

    with zero_first(rank):
        labels = cached(Path("labels.json"), lambda: ["no", "yes"])

    print(f"rank {rank}: {len(vocab)} words, {len(labels)} labels")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
