"""The fix that moves a collective out of its guard."""

from tests.rules.openings import with_ddp, with_group, with_prepared


def test_message_and_fix():
    with_prepared("""
        loss = torch.ones(1)
        if accelerator.is_main_process:
            total = accelerator.gather_for_metrics(loss)  # expect: rank-guarded-collective error
            print(total)
    """).says("rank 0", "`gather_for_metrics`").points_to("is_main_process").unsafely_becomes("""
        loss = torch.ones(1)
        total = accelerator.gather_for_metrics(loss)
        if accelerator.is_main_process:
            print(total)
    """)


def test_fix_keeps_the_rest_of_the_condition():
    with_ddp("""
        for step, x in enumerate(loader):
            if rank == 0 and step % 10 == 0:
                dist.all_reduce(x)  # expect: rank-guarded-collective
                print(x)
    """).gains("    if step % 10 == 0:\n        dist.all_reduce(x)\n")


def test_fix_keeps_the_barrier_after_the_write():
    with_group("""
        if rank == 0:
            torch.save({}, "a.pt")
            dist.barrier()  # expect: rank-guarded-collective
    """).gains('    torch.save({}, "a.pt")\ndist.barrier()')


def test_fix_does_not_move_a_call_away_from_its_argument():
    checked = with_group("""
        if rank == 0:
            x = torch.load("a.pt", map_location="cpu")
            dist.broadcast(x, 0)  # expect: rank-guarded-collective
    """)
    checked.has_no_fix()


def test_fix_does_not_unguard_a_helpers_writes():
    checked = with_group("""
        def save():
            torch.save({}, "a.pt")
            dist.barrier()
        if rank == 0:
            save()  # expect: rank-guarded-collective
    """)
    checked.points_to("dist.barrier()").has_no_fix()


def test_fix_leaves_the_writer_that_only_one_rank_has_under_the_guard():
    with_prepared("""
        from torch.utils.tensorboard import SummaryWriter
        writer = SummaryWriter() if accelerator.is_main_process else None
        loss = torch.ones(1)
        if accelerator.is_main_process:
            writer.add_scalar("loss", accelerator.gather(loss).mean())  # expect: rank-guarded-collective
    """).gains('gather(loss)\nif accelerator.is_main_process:\n    writer.add_scalar("loss", gathered.mean())')
