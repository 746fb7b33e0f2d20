"""Every spelling of a guard must both protect a write and cut a collective off from the other ranks."""

import pytest

from tests.rules.openings import with_group

GUARDS = [
    "rank == 0",
    "0 == rank",
    "not rank",
    "rank in {-1, 0}",
    "rank <= 0",
    "rank < 1",
    "(r := dist.get_rank()) == 0",
    "os.environ.get('RANK', '0') == '0'",
    "int(os.getenv('RANK') or 0) == 0",
    "int(os.environ['SLURM_PROCID']) == 0",
    "not dist.is_initialized() or dist.get_rank() == 0",
    "world_size == 1 or rank == 0",
    "rank == world_size - 1",
    "all([rank == 0, args.save])",
    "bool(rank) is False",
    "str(rank) == '0'",
    "True if rank == 0 else False",
    "not args.distributed or args.distributed and rank == 0",
    "dist.get_rank(dist.group.WORLD) == 0",
    "(lambda: rank == 0)()",
    "rank == args.saver",
    "local_rank == 0 and int(os.environ['GROUP_RANK']) == 0",
]
# Each has a place, BODY, that only the main process reaches.
PROGRAMS = {
    "early return": """
    def save():
        if rank != 0:
            return
        BODY
    save()
""",
    "continue": """
    for step in range(args.steps):
        if rank:
            continue
        BODY
""",
    "match": """
    match rank:
        case 0:
            BODY
        case _:
            pass
""",
    "stored on the arguments": """
    def setup(args):
        args.rank = dist.get_rank()
    def is_master(args, local=False):
        return local_rank == 0 if local else args.rank == 0
    setup(args)
    if is_master(args):
        BODY
""",
    "stored in a dictionary": """
    config = {"job": {}}
    config["job"]["rank"] = rank
    if config.get("job")["rank"] == 0:
        BODY
""",
    "stored in a global": """
    MAIN = True
    def setup():
        global MAIN
        MAIN = dist.get_rank() == 0
    setup()
    if MAIN:
        BODY
""",
    "returned in a tuple": """
    def where():
        try:
            return dist.get_rank(), dist.get_world_size()
        except RuntimeError:
            return 0, 1
    me, _ = where()
    if me == 0:
        BODY
""",
    "property of a dataclass": """
    from dataclasses import dataclass, field
    @dataclass
    class Place:
        index: int = field(default_factory=dist.get_rank)
        @property
        def leads(self):
            return self.index == 0
    if Place().leads:
        BODY
""",
    "named tuple": """
    from typing import NamedTuple
    class Place(NamedTuple):
        index: int
        size: int
    if Place(rank, world_size).index == 0:
        BODY
""",
    "cached function": """
    import functools
    @functools.lru_cache
    def me():
        return dist.get_rank()
    if me() == 0:
        BODY
""",
    "decorator": """
    import functools
    def main_only(function):
        @functools.wraps(function)
        def guarded(*args, **kwargs):
            if dist.get_rank() == 0:
                return function(*args, **kwargs)
        return guarded
    @main_only
    def save():
        BODY
    save()
""",
    "decorator with an argument, on a method": """
    def only_on(index):
        return lambda function: function if rank == index else lambda *args: None
    class Saver:
        @only_on(0)
        def save(self):
            BODY
    Saver().save()
""",
    "accelerate's decorator": """
    from accelerate import PartialState
    @PartialState().on_main_process
    def save():
        BODY
    save()
""",
    "object that only one rank has": """
    class Saver:
        def save(self):
            BODY
    saver = Saver() if rank == 0 else None
    if saver:
        saver.save()
""",
    "class chosen by the rank": """
    class Quiet:
        def save(self):
            pass
    class Saver(Quiet):
        def save(self):
            BODY
    (Saver() if rank == 0 else Quiet()).save()
""",
    "hook in a list": """
    def save():
        BODY
    hooks = []
    if rank == 0:
        hooks.append(save)
    for hook in hooks:
        hook()
""",
    "setting switched off": """
    if rank != 0:
        args.out = None
    if args.out is not None:
        BODY
""",
    "base class": """
    class Base:
        def __init__(self):
            self.main = dist.get_rank() == 0
        def finish(self):
            if self.main:
                self.save()
    class Runner(Base):
        def __init__(self):
            super().__init__()
        def save(self):
            BODY
    Runner().finish()
""",
    "hydra": """
    import hydra
    @hydra.main(config_path=".")
    def main(config):
        config.me = dist.get_rank()
        if config.me == 0:
            BODY
    if __name__ == "__main__":
        main()
""",
    "fire": """
    import fire
    def main(out="out"):
        if rank == 0:
            BODY
    fire.Fire(main)
""",
    "keywords passed on": """
    def save(enabled=True):
        if enabled:
            BODY
    def finish(**options):
        save(**options)
    finish(enabled=rank == 0)
""",
    "fabric": """
    from lightning.fabric import Fabric
    if Fabric().is_global_zero:
        BODY
""",
}
# Who passes these is not known, and unknown means silent.
NOT_FOLLOWED = ("rank == args.saver", "property of a dataclass", "hook in a list")
EVERY = {**{guard: f"if {guard}:\n    BODY" for guard in GUARDS}, **PROGRAMS}


@pytest.mark.parametrize("name", EVERY)
def test_write_is_protected(name):
    with_group(EVERY[name].replace("BODY", "torch.save({}, 'a.pt')"))


@pytest.mark.parametrize("name", [name for name in EVERY if name not in NOT_FOLLOWED])
def test_collective_is_cut_off(name):
    with_group(EVERY[name].replace("BODY", "dist.barrier()"), anywhere=["rank-guarded-collective"])


def test_guard_that_cannot_be_followed_is_silent():
    with_group("""
        from project import comm, is_chief
        if comm.is_main_process():
            torch.save({}, "a.pt")
        if is_chief():
            torch.save({}, "b.pt")
        if args.rank == 0:
            torch.save({}, "c.pt")
        if comm.me(rank):
            torch.save({}, "d.pt")
    """)


def test_decorator_that_cannot_be_followed_may_guard():
    with_group("""
        from mmengine.dist import master_only
        @master_only
        def save():
            torch.save({}, "a.pt")
        save()
    """)


def test_imported_settings_are_values_like_any_other():
    with_group("""
        import wandb
        from settings import options
        model = Net()
        if options.parallel:
            model = DDP(model)
        head = model.module.head if options.parallel else model.head
        if rank != 0:
            options.track = False
        if options.track:
            wandb.init()
    """)
