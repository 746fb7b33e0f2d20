from tests.rules.openings import with_ddp, with_imports, with_prepared


def test_ddp_without_accelerate():
    with_ddp("model(torch.ones(4)).sum().backward()")


def test_accelerators_backward():
    with_prepared("""
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
    """)


def test_fallback_without_an_accelerator():
    with_prepared("""
        def step(loss, accelerator=None):
            if accelerator is not None:
                accelerator.backward(loss)
            else:
                loss.backward()
        for batch in loader:
            step(model(**batch).loss, accelerator)
    """)


def test_gradient_of_an_input_to_an_unprepared_model():
    with_prepared("""
        x = torch.ones(1, requires_grad=True)
        nn.Linear(1, 1)(x).sum().backward()
    """)


def test_accumulation():
    with_prepared("""
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                (loss / 2).backward(retain_graph=True)  # expect: plain-backward warning
    """).gains("accelerator.backward(loss / 2, retain_graph=True)")


def test_mixed_precision():
    with_imports("""
        from accelerate import Accelerator
        acc = Accelerator(mixed_precision="fp16")
        net = acc.prepare(nn.Linear(1, 1))
        net(torch.ones(1)).sum().backward()  # expect: plain-backward warning
    """).gains("acc.backward(net(torch.ones(1)).sum())")
