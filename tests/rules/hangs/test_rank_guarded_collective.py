import pytest

from tests.rules.checking import check
from tests.rules.openings import (
    with_accelerator,
    with_ddp,
    with_fsdp,
    with_group,
    with_imports,
    with_prepared,
    with_transformers,
)


def test_rank_zero_goes_first():
    with_group("""
        if local_rank not in (-1, 0):
            dist.barrier()
        load_data()
        if local_rank == 0:
            dist.barrier()
    """)


def test_rank_zero_goes_first_as_a_context_manager():
    with_group("""
        from contextlib import contextmanager
        @contextmanager
        def zero_first(rank):
            if rank not in [-1, 0]:
                dist.barrier(device_ids=[local_rank])
            yield
            if rank == 0:
                dist.barrier(device_ids=[0])
        class ZeroFirst:
            def __enter__(self):
                if rank:
                    dist.barrier()
            def __exit__(self, *error):
                if not rank:
                    dist.barrier()
        with zero_first(rank):
            load_data()
        with ZeroFirst():
            load_data()
    """)


def test_same_collective_in_both_arms():
    with_group("""
        x = torch.zeros(1)
        if rank == 0:
            dist.gather(x, [x] * world_size)
            dist.broadcast_object_list([1], src=0)
        else:
            dist.gather(x)
            dist.broadcast_object_list([None], src=0)
    """)


def test_same_collective_through_two_libraries():
    with_prepared("""
        if accelerator.is_main_process:
            accelerator.wait_for_everyone()
        else:
            dist.barrier()
    """)


def test_same_loop_in_both_arms():
    with_group("""
        def serve():
            for step in range(args.steps):
                dist.broadcast(torch.ones(1), 0)
        def follow():
            for step in range(args.steps):
                dist.broadcast(torch.empty(1), 0)
        serve() if rank == 0 else follow()
    """)


def test_leader_and_followers_until_a_stop_message():
    with_group("""
        if rank == 0:
            for prompt in dataset:
                dist.broadcast_object_list([prompt])
            dist.broadcast_object_list([None])
        else:
            while True:
                message = [None]
                dist.broadcast_object_list(message)
                if message[0] is None:
                    break
    """)


def test_same_condition_in_both_arms():
    with_group("""
        if rank != 0 and args.cache:
            dist.barrier()
        load_data()
        if args.cache:
            if rank == 0:
                dist.barrier()
    """)


def test_barrier_before_an_early_return():
    with_group("""
        def save():
            if rank != 0:
                dist.barrier()
                return
            torch.save({}, "a.pt")
            dist.barrier()
        save()
    """)


def test_barrier_in_finally():
    with_group("""
        def save():
            try:
                if rank != 0:
                    return
                torch.save({}, "a.pt")
            finally:
                dist.barrier()
        save()
    """)


def test_subgroups():
    with_group("""
        pair = dist.new_group([0, 1])
        if rank in (0, 1):
            dist.all_reduce(torch.ones(1), group=pair)
        leaders = dist.new_group([r for r in range(world_size) if r % args.per_node == 0])
        if local_rank == 0:
            dist.all_reduce(torch.ones(1), group=leaders)
        if rank < 2:
            dist.barrier(group=args.group)
    """)


def test_group_of_each_node():
    with_group("""
        for node in range(world_size // 2):
            ranks = [2 * node, 2 * node + 1]
            group = dist.new_group(ranks)
            if rank in ranks:
                mine = group
        dist.barrier(mine)
    """)


def test_send_and_receive():
    with_group("""
        if rank == 0:
            dist.send(torch.ones(1), 1)
        elif rank == 1:
            dist.recv(torch.ones(1), 0)
    """)


@pytest.mark.parametrize(
    "test",
    [
        "local_rank != -1",
        "rank >= 0",
        "world_size > 1",
        "rank < world_size",
        "rank is not None",
        "dist.is_available() and dist.is_initialized()",
        "'RANK' in os.environ",
        "args.local_rank != -1",
        "rank == 0 or rank != 0",
        "isinstance(rank, int)",
        "args.distributed",
    ],
)
def test_tests_that_all_ranks_pass(test):
    with_group(f"""
        if {test}:
            dist.barrier()
    """)


def test_lora_rank():
    with_accelerator("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--rank", type=int, default=4)
        options = parser.parse_args()
        def adapt(model, rank):
            if rank > 0:
                return accelerator.prepare(model)
        if options.rank > 0:
            accelerator.wait_for_everyone()
        adapt(model, options.rank)
    """)


def test_rank_of_a_tensor():
    with_group("""
        def total(x):
            rank = x.dim()
            if rank == 0:
                dist.all_reduce(x)
        total(torch.ones(1))
    """)


def test_one_rank_raises():
    with_group("""
        if rank == 0 and os.path.exists(args.out):
            raise FileExistsError(args.out)
        assert world_size == 2
        dist.barrier()
    """)


def test_helper_told_not_to_synchronise():
    with_group("""
        def score(x, sync=True):
            if sync:
                dist.all_reduce(x)
            return x
        if rank == 0:
            score(torch.ones(1), sync=False)
    """)


def test_branch_for_a_run_alone():
    with_group("""
        def average(x):
            if world_size == 1:
                if rank == 0:
                    dist.all_reduce(x)
        average(torch.ones(1))
    """)


@pytest.mark.parametrize(
    "call",
    [
        "accelerator.set_trigger()",
        "accelerator.print(1)",
        "accelerator.log({})",
        "accelerator.unwrap_model(model)",
        "list(eval_loader)",
        "len(loader)",
        "optimizer = accelerator.prepare(optimizer)",
        "torch.gather(x, 0, x)",
        "x.gather(0, x)",
        "functools.reduce(max, [1])",
        "get_logger('a').info('x', main_process_only=False)",
        "accelerator.end_training()",
        "torch.cuda.synchronize()",
    ],
)
def test_calls_that_only_look_collective(call):
    with_prepared(f"""
        import functools
        from accelerate.logging import get_logger
        x = torch.ones(1)
        if accelerator.is_main_process:
            {call}
    """)


@pytest.mark.parametrize(
    "call",
    [
        "accelerator.gather(x)",
        "accelerator.gather_for_metrics(x)",
        "accelerator.reduce(x)",
        "accelerator.pad_across_processes(x)",
        "accelerator.check_trigger()",
        "accelerator.wait_for_everyone()",
        "net = accelerator.prepare(nn.Linear(1, 1))",
        "next(iter(loader))",
        "[batch for batch in loader]",
        "get_logger('a').info('x', in_order=True, main_process_only=False)",
        "gather_object([1])",
        "DDP(Net())",
        "x.full_tensor()",
        "Trainer(Net()).train()",
        "Trainer(Net()).evaluate()",
        "Trainer(Net()).predict(held_out)",
    ],
)
def test_collectives_that_do_not_look_so(call):
    with_prepared(f"""
        from accelerate.logging import get_logger
        from accelerate.utils import gather_object
        from transformers import Trainer
        x = torch.ones(1)
        if accelerator.is_main_process:
            {call}  # expect: rank-guarded-collective
    """)


@pytest.mark.parametrize(
    "block", ["with accelerator.main_process_first():", "with accelerator.profile():", "for batch in loader:"]
)
def test_blocks_that_are_collective(block):
    with_prepared(f"""
        if accelerator.is_main_process:
            {block}  # expect: rank-guarded-collective
                print(1)
    """)


def test_step_of_a_sharded_optimizer():
    with_ddp("""
        from torch.distributed.optim import ZeroRedundancyOptimizer
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        if rank == 0:
            optimizer.step()  # expect: rank-guarded-collective
    """)


def test_clipping_under_fsdp():
    with_fsdp("""
        if rank == 0:
            print(model.clip_grad_norm_(1.0))  # expect: rank-guarded-collective
    """)


def test_backward_on_one_rank():
    with_ddp("""
        loss = model(torch.ones(4)).sum()
        if rank == 0:
            loss.backward()  # expect: rank-guarded-collective error
    """)


def test_backward_without_synchronising():
    with_ddp("""
        with model.no_sync():
            loss = model(torch.ones(4)).sum()
            if rank == 0:
                loss.backward()
    """)


def test_subgroup_with_a_member_missing():
    with_group("""
        pair = dist.new_group([0, 1])
        if rank == 0:
            dist.all_reduce(torch.ones(1), group=pair)  # expect: rank-guarded-collective
    """)


def test_others_have_left():
    with_group("""
        if rank != 0:
            sys.exit()
        dist.barrier()  # expect: rank-guarded-collective
    """)


def test_callback():
    with_transformers("""
        class Score(TrainerCallback):
            def on_evaluate(self, args, state, control, **kwargs):
                if state.is_world_process_zero:
                    dist.all_reduce(torch.ones(1))  # expect: rank-guarded-collective
    """)


def test_lightning():
    check("""
        import pytorch_lightning as pl
        from pytorch_lightning.utilities import rank_zero_only
        class Model(pl.LightningModule):
            def on_validation_epoch_end(self):
                if self.trainer.is_global_zero:
                    self.log("a", 1.0, rank_zero_only=True)
                    self.log("b", 1.0, sync_dist=True)  # expect: rank-guarded-collective
            @rank_zero_only
            def on_train_end(self):
                self.all_gather(self.scores)  # expect: rank-guarded-collective
    """)


def test_deepspeed():
    with_imports("""
        import deepspeed
        engine, *_ = deepspeed.initialize(args=args, model=Net())
        if engine.global_rank == 0:
            deepspeed.comm.barrier()  # expect: rank-guarded-collective
    """)
