"""Proves that a fix cannot harm a working program. What cannot be proved makes the fix unsafe.

The analysis looks for faults, so it takes what it does not know to be harmless. A proof needs the opposite, and so it
is made here, on the syntax trees, from a list of what is known. The analysis only says what each call resolves to.

For a guard around `torch.save(model.state_dict(), f"epoch{epoch}.pt")` the claims are:

    guards    the statement only writes, and what it writes is the same on all ranks
    values    `epoch` is the same on all ranks, since it counts `range(args.epochs)` and `args.epochs` is an option
    changes   nothing gives `args.epochs` a rank's own value later
    replicas  `model` is kept equal by DDP, and nothing shards it
    control   all ranks get there equally often: through every test, loop and early exit, in every caller
    readers   no other rank may use the file before it is there, or else a barrier can follow
    folders   rank 0 takes no file that another rank has yet to write, and makes no folder that one counts on
    timing    no rank waits at the new barrier for longer than it may

`claims` has the prover, and `code` the index of the program in which the claims look things up.
"""
