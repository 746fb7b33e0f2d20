import pytest

from tests.rules.openings import with_ddp, with_group


def train(handler, mark=""):
    return with_ddp(f"""
        for x in loader:
            try:
                model(x).sum().backward()  {mark}
            {handler}
    """)


@pytest.mark.parametrize(
    "handler",
    [
        "except RuntimeError: raise",
        "except RuntimeError as error: raise SystemExit from error",
        "except RuntimeError: sys.exit(1)",
        "except RuntimeError: os._exit(1)",
        "finally: print(1)",
    ],
)
def test_the_rank_does_not_carry_on(handler):
    train(handler)


def test_whole_training_is_interrupted():
    with_ddp("""
        try:
            for x in loader:
                model(x).sum().backward()
        except KeyboardInterrupt:
            print("stopped")
        finally:
            dist.destroy_process_group()
    """)


def test_no_collective_is_skipped():
    with_ddp("""
        batches = iter(loader)
        for step in range(9):
            try:
                x = next(batches)
            except StopIteration:
                batches = iter(loader)
                x = next(batches)
            model(x).sum().backward()
            try:
                print(x)
            except Exception:
                pass
    """)


def test_data_runs_out_on_all_ranks():
    with_ddp("""
        batches = iter(loader)
        while True:
            try:
                x = next(batches)
            except StopIteration:
                break
            model(x).sum().backward()
    """)


def test_fallback_for_another_release():
    with_group("""
        try:
            dist.barrier(device_ids=[local_rank])
        except TypeError:
            dist.barrier()
        try:
            import apex
            dist.barrier()
        except ImportError:
            pass
    """)


@pytest.mark.parametrize(
    "handler",
    ["except torch.cuda.OutOfMemoryError: continue", "except Exception as error: print(error)", "except: pass"],
)
def test_one_rank_skips_the_step(handler):
    train(handler, "# expect: swallowed-exception warning").gains("raise")


@pytest.mark.parametrize(
    ("error", "mark"), [("RuntimeError", "# expect: swallowed-exception"), ("KeyboardInterrupt", "")]
)
def test_suppress(error, mark):
    with_ddp(f"""
        from contextlib import suppress
        for x in loader:
            with suppress({error}):
                model(x).sum().backward()  {mark}
    """).has_no_fix()


@pytest.mark.parametrize(("handling", "mark"), [("os.abort()", ""), ("os.sync()", "# expect: swallowed-exception")])
def test_handler_that_aborts(handling, mark):
    with_ddp(f"""
        for batch in loader:
            try:
                model(batch).backward()  {mark}
            except Exception:
                {handling}
    """)
