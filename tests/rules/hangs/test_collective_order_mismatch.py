from tests.rules.openings import with_group


def test_same_order():
    with_group("""
        x = torch.ones(1)
        if rank == 0:
            dist.all_reduce(x)
            dist.barrier()
        else:
            dist.all_reduce(x * 0)
        if rank != 0:
            dist.barrier()
    """)


def test_order_chosen_by_a_setting():
    with_group("""
        if args.sum:
            dist.all_reduce(torch.ones(1))
        else:
            dist.broadcast(torch.ones(1), 0)
    """)


def test_both_arms_hold_collectives():
    with_group("""
        x = torch.ones(1)
        if rank == 0:
            dist.broadcast(x, 0)  # expect: collective-order-mismatch error
            dist.all_reduce(x)
        else:
            dist.all_reduce(x)
            dist.broadcast(x, 0)
    """).says("broadcast", "all_reduce")
