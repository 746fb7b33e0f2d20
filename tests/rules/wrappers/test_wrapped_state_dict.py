import pytest

from tests.rules.openings import with_ddp, with_fsdp, with_imports, with_prepared


def test_inner_weights():
    with_ddp("""
        if rank == 0:
            torch.save(model.module.state_dict(), "model.pt")
            torch.save(optimizer.state_dict(), "optimizer.pt")
    """)


def test_loaded_into_a_wrapper_again():
    with_ddp("""
        def resume(path):
            model.load_state_dict(torch.load(path, map_location="cpu")["model"])
        if args.resume:
            resume(args.resume)
        if rank == 0:
            torch.save({"model": model.state_dict()}, "last.pt")
    """)


def test_prefix_is_stripped():
    with_ddp("""
        weights = {key.removeprefix("module."): value for key, value in model.state_dict().items()}
        if rank == 0:
            torch.save(weights, "model.pt")
    """)


def test_prefix_is_consumed_in_place():
    with_ddp("""
        weights = model.state_dict()
        nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
        if rank == 0:
            torch.save(weights, "model.pt")
    """)


def test_not_saved():
    with_ddp("print(len(model.state_dict()))")


def test_fsdp_keys_are_clean():
    with_fsdp("""
        weights = model.state_dict()
        if rank == 0:
            torch.save(weights, "model.pt")
    """)


def test_accelerates_own_state_dict():
    with_prepared("accelerator.save(accelerator.get_state_dict(model), 'model.pt')")


def test_saved_from_ddp():
    with_ddp("""
        if rank == 0:
            torch.save(model.state_dict(), "model.pt")  # expect: wrapped-state-dict warning
    """).says("module.").gains("torch.save(model.module.state_dict(), ")


def test_inside_a_checkpoint_given_to_a_helper():
    with_ddp("""
        def store(state):
            torch.save(state, "last.pt")
        if rank == 0:
            store({"epoch": 1, "model": model.state_dict()})  # expect: wrapped-state-dict
    """)


def test_saved_by_accelerate():
    with_prepared("accelerator.save(model.state_dict(), 'model.pt')  # expect: wrapped-state-dict").gains(
        "accelerator.unwrap_model(model).state_dict()"
    )


def test_copied_and_saved_later():
    with_ddp("""
        import copy
        from safetensors.torch import save_file
        best = copy.deepcopy(model.state_dict())  # expect: wrapped-state-dict
        if rank == 0:
            save_file(best, "model.safetensors")
    """)


def test_data_parallel():
    with_imports("""
        model = nn.DataParallel(Net())
        torch.save(model.state_dict(), "model.pt")  # expect: wrapped-state-dict
    """)


@pytest.mark.parametrize(("key", "mark"), [("key[7:]", ""), ("key", "# expect: wrapped-state-dict")])
def test_prefix_that_is_cut_off_by_its_length(key, mark):
    with_ddp(f"""
        weights = model.state_dict()  {mark}
        if rank == 0:
            torch.save({{{key}: value for key, value in weights.items()}}, "last.pt")
    """)
