import pytest

from tests.rules.openings import with_ddp, with_imports, with_prepared


def test_clipped_when_gradients_sync():
    with_prepared("""
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                if accelerator.sync_gradients and args.clip:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
    """)


@pytest.mark.parametrize(
    "step", ["optimizer.step()", "if torch.isfinite(norm): optimizer.step()", "if not args.dry_run: optimizer.step()"]
)
def test_no_accumulation(step):
    with_ddp(f"""
        for x in loader:
            model(x).sum().backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            {step}
    """)


def test_micro_steps_are_skipped_first():
    with_ddp("""
        for step, x in enumerate(loader):
            model(x).sum().backward()
            if (step + 1) % 4:
                continue
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    """)


def test_same_condition_twice():
    with_ddp("""
        for step, x in enumerate(loader):
            model(x).sum().backward()
            if step % 4 == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            if step % 4 == 0:
                optimizer.step()
    """)


def test_accumulating_by_hand():
    with_ddp("""
        for step, x in enumerate(loader):
            model(x).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # expect: clip-during-accumulation warning
            if (step + 1) % args.accumulation == 0:
                optimizer.step()
    """).gains("== 0:\n        nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n        optimizer.step()")


def test_accumulating_with_accelerate():
    with_imports("""
        from accelerate import Accelerator
        acc = Accelerator(gradient_accumulation_steps=4)
        net = nn.Linear(1, 1)
        net, optimizer, loader = acc.prepare(net, torch.optim.SGD(net.parameters()), DataLoader(dataset))
        for x in loader:
            with acc.accumulate(net):
                acc.backward(net(x).sum())
                acc.clip_grad_norm_(net.parameters(), 1.0)  # expect: clip-during-accumulation warning
                optimizer.step()
    """).gains("if acc.sync_gradients:\n            acc.clip_grad_norm_")
