import pytest

from tests.rules.openings import with_ddp, with_group, with_prepared


def share(between, mark="", read='torch.load(path, map_location="cpu")'):
    return with_ddp(f"""
        path = os.path.join(args.out, "a.pt")
        if rank == 0:
            torch.save({{}}, path)
        {between}
        state = {read}  {mark}
    """)


@pytest.mark.parametrize(
    "between",
    [
        "dist.barrier()",
        "dist.all_reduce(torch.ones(1))",
        "if world_size > 1: dist.barrier()",
        "model(torch.ones(4)).sum().backward()",
        "from project import synchronize; synchronize()",
        "while not os.path.exists(path): time.sleep(1)",
    ],
)
def test_ranks_wait(between):
    share(between)


@pytest.mark.parametrize(
    "read",
    [
        'torch.load(path, map_location="cpu") if rank == 0 else None',
        'torch.load(os.path.join(args.out, "b.pt"), map_location="cpu")',
    ],
)
def test_others_do_not_read_it(read):
    share("", read=read)


def test_read_before_the_write():
    with_group("""
        state = torch.load("a.pt", map_location="cpu")
        if rank == 0:
            torch.save(state, "a.pt")
    """)


def test_main_process_first():
    with_prepared("""
        with accelerator.main_process_first():
            if accelerator.is_main_process:
                torch.save({}, "a.pt")
            torch.load("a.pt", map_location="cpu")
    """)


@pytest.mark.parametrize(
    "read", ['torch.load(path, map_location="cpu")', "open(path).read()", 'np.load(f"{args.out}/a.pt")']
)
def test_read_at_once(read):
    share("print(1)", "# expect: missing-barrier warning", read).points_to("torch.save").gains("dist.barrier()\n")


def test_library_that_writes_on_the_main_process():
    with_prepared("""
        accelerator.unwrap_model(model).save_pretrained("out")
        again = AutoModelForCausalLM.from_pretrained("out")  # expect: missing-barrier
    """).gains("accelerator.wait_for_everyone()\nagain")
