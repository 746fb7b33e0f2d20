import pytest

from tests.rules.openings import with_ddp, with_fsdp, with_group, with_imports, with_prepared

MARK = "  # expect: load-into-wrapper"
LOAD = 'torch.load("last.pt", map_location="cpu")'


@pytest.mark.parametrize(
    ("saved", "loading", "mark"),
    [
        ("model.module", f"model.module.load_state_dict({LOAD}['model'])", ""),
        ("model", f"model.load_state_dict({LOAD}['model'])", ""),
        ("model.module", f"model.load_state_dict({{'module.' + k: v for k, v in {LOAD}['model'].items()}})", ""),
        ("model.module", f"model.load_state_dict({LOAD}['model'])", MARK),
        ("model.module", f"model.load_state_dict({LOAD}['model'], strict=False)", MARK),
        ("model.module", "model.load_state_dict(torch.load(args.resume, map_location='cpu')['model'])", MARK),
    ],
)
def test_own_checkpoint(saved, loading, mark):
    with_ddp(f"""
        if args.resume:
            {loading}{mark}
        dist.barrier()
        if rank == 0:
            torch.save({{"model": {saved}.state_dict(), "optimizer": optimizer.state_dict()}}, "last.pt")
    """)


def test_file_from_elsewhere():
    with_ddp(f"model.load_state_dict({LOAD})")
    with_ddp(f"model.load_state_dict({LOAD}, strict=False){MARK} hint").says("Unless")


def test_foreign_file_into_a_model_that_is_saved_bare():
    with_ddp(f"""
        model.load_state_dict(torch.load(args.pretrained, map_location="cpu"), strict=False){MARK}
        dist.barrier()
        if rank == 0:
            torch.save(model.module.state_dict(), "last.pt")
    """)


def test_weights_of_another_model():
    with_ddp(f"model.load_state_dict(nn.Linear(4, 2).state_dict()){MARK}").gains("model.module.load_state_dict")


def test_prepared():
    with_prepared(f"""
        best = accelerator.unwrap_model(model).state_dict()
        model.load_state_dict(best){MARK}
    """).gains("accelerator.unwrap_model(model).load_state_dict")


def test_fsdp_has_no_prefix():
    with_fsdp(f"model.load_state_dict({LOAD}, strict=False)")


def test_saved_through_accelerate():
    with_prepared(f"""
        accelerator.save(accelerator.get_state_dict(model), "last.pt")
        accelerator.wait_for_everyone()
        model.load_state_dict({LOAD}){MARK}
    """)


@pytest.mark.parametrize(
    ("key", "mark"),
    [
        ("k.replace('module.', '')", MARK),
        ("k[7:] if k.startswith('module.') else k", MARK),
        ("'module.' + k.removeprefix('module.')", ""),
        ("k.replace('module.', 'module.body.')", ""),
    ],
)
def test_prefix_is_taken_off(key, mark):
    with_ddp(f"model.load_state_dict({{{key}: v for k, v in {LOAD}.items()}}){mark}")
    with_ddp(f"new = {{}}\nfor k, v in {LOAD}.items():\n    new[{key}] = v\nmodel.load_state_dict(new){mark}")


def test_either_kind_of_checkpoint_is_tried():
    with_ddp("""
        weights = nn.Linear(4, 2).state_dict()
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            model.module.load_state_dict(weights)
    """)


@pytest.mark.parametrize(("test", "mark"), [("", MARK), ("if local_rank != -1: ", MARK + " hint")])
def test_method_that_nothing_calls(test, mark):
    with_imports(f"""
        class Solver:
            def __init__(self, local_rank=-1):
                self.net = nn.Linear(4, 2)
                {test}self.net = DDP(self.net)
            def load(self):
                self.net.load_state_dict({{k[7:]: v for k, v in {LOAD}.items()}}){mark}
    """)


def test_model_is_wrapped_only_sometimes():
    with_group(f"""
        model = nn.Linear(4, 2)
        if args.replicate:
            model = DDP(model)
        model.load_state_dict(nn.Linear(4, 2).state_dict()){MARK}
    """).gains('getattr(model, "module", model).load_state_dict')


def test_what_accelerate_saved_has_no_prefix():
    with_prepared(f"""
        from safetensors.torch import load_file
        accelerator.save_model(model, "best")
        accelerator.wait_for_everyone()
        model.load_state_dict(load_file("best/model.safetensors")){MARK}
    """)
