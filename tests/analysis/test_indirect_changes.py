"""Values and effects that take an indirect way. Each correct script has a twin that differs in one piece."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_ddp, with_group

SETTINGS = """
    from dataclasses import dataclass, replace
    @dataclass
    class Settings:
        sync: bool = True
    def evaluate(settings):
        if settings.sync:
            dist.barrier()
"""


@pytest.mark.parametrize("change", ["settings = replace(settings, sync=VALUE)", "vars(settings).update(sync=VALUE)"])
@pytest.mark.parametrize(("value", "found"), [("False", []), ("True", ["rank-guarded-collective"])])
def test_setting_that_is_overridden(change, value, found):
    script = f"""{SETTINGS}
    settings = Settings()
    {change.replace("VALUE", value)}
    if rank == 0:
        evaluate(settings)
    """
    with_group(script, anywhere=found)


@pytest.mark.parametrize(("served", "found"), [("broadcast_object_list", False), ("all_gather_object", True)])
def test_workers_that_serve_until_the_leader_says_stop(served, found):
    script = f"""
        if rank == 0:
            for job in args.jobs:
                dist.broadcast_object_list([job], 0)
            dist.broadcast_object_list([None], 0)
        else:
            while True:
                box = [None]
                dist.{served}(box, 0)
                if box[0] is None:
                    break
    """
    with_group(script, anywhere=["collective-order-mismatch"] * found)


@pytest.mark.parametrize(("sent", "found"), [("stop", []), ("0", ["rank-local-branch"])])
def test_decision_that_its_sender_goes_on_using(sent, found):
    script = f"""
        for x in loader:
            loss = model(x).sum()
            loss.backward()
            if rank == 0:
                stop = loss.item() < 0.1
                dist.broadcast(torch.tensor({sent}), 0)
            else:
                received = torch.tensor(False)
                dist.broadcast(received, 0)
                stop = received.item()
            if stop:
                break
    """
    with_ddp(script, anywhere=found)


@pytest.mark.parametrize(("target", "found"), [("sys.stdout", False), ("None", False), ("'a.csv'", True)])
def test_table_that_is_written_to_no_file(target, found):
    with_group(f"dataset.to_csv({target})", anywhere=["write-on-every-rank"] * found)


@pytest.mark.parametrize(("values", "found"), [("**locals()", False), ("rank=1", True)])
def test_name_that_is_filled_from_a_namespace(values, found):
    with_group(f'torch.save({{}}, "part{{rank}}.pt".format({values}))', anywhere=["write-on-every-rank"] * found)


@pytest.mark.parametrize(("change", "found"), [("hooks.clear()", False), ("hooks.remove(save)", False), ("pass", True)])
def test_hook_that_the_other_ranks_take_out(change, found):
    script = f"""
        def save():
            torch.save({{}}, "a.pt")
        hooks = [save]
        if rank != 0:
            {change}
        for hook in hooks:
            hook()
    """
    with_group(script, anywhere=["write-on-every-rank"] * found)


@pytest.mark.parametrize(("entered", "found"), [("model.join()", False), ("torch.enable_grad()", True)])
def test_join_that_a_stack_enters(entered, found):
    script = f"""
        from contextlib import ExitStack
        with ExitStack() as stack:
            stack.enter_context({entered})
            for x in dataset[rank::world_size]:
                model(x).sum().backward()
    """
    with_ddp(script, anywhere=["uneven-inputs"] * found)


def test_loader_that_a_generator_passes_on():
    script = """
        def endless(batches):
            while True:
                yield from batches
        for x in endless(DataLoader(dataset, sampler=DistributedSampler(dataset))):
            model(x).sum().backward()
    """
    with_ddp(script, anywhere=["missing-set-epoch"])


def test_condition_whose_diagram_would_double_with_each_test():
    """Without the limit on conditions this needs more memory than any machine has."""
    lines = ["import torch.distributed as dist", "from project import args", "dist.init_process_group()"]
    lines += [f"if args.p{number}: print(1)" for number in range(40)]
    lines += ["def report():", *(f"    if args.p{number} and args.q{number}: return" for number in range(40))]
    lines += ["    dist.barrier()", "if dist.get_rank() == 0: report()"]
    check("\n".join(lines), anywhere=["rank-guarded-collective"])


@pytest.mark.parametrize(("command", "found"), [("export", False), ("train", True)])
def test_command_that_shows_no_sign_of_ranks_beside_one_that_does(command, found):
    script = f"""
        import torch
        from accelerate import Accelerator
        from project import args
        if args.command == "train":
            Accelerator().wait_for_everyone()
        if args.command == "{command}":
            torch.save({{}}, "a.pt")
    """
    check(script, anywhere=["write-on-every-rank"] * found)


def test_rank_in_a_dictionary_that_replaces_an_option():
    script = """
        from transformers import AutoModel
        device_map = args.device_map
        if world_size > 1:
            device_map = {"": rank}
        AutoModel.from_pretrained("bert", device_map=device_map)
    """
    with_group(script, anywhere=["global-rank-as-device"])
