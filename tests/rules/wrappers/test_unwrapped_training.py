from tests.rules.openings import with_ddp, with_group, with_prepared


def test_unwrapped_for_evaluation():
    with_prepared("""
        for batch in loader:
            accelerator.backward(model(**batch).loss)
            with torch.no_grad():
                print(accelerator.unwrap_model(model)(**batch).loss)
    """)


def test_unwrapped_after_training():
    with_prepared("""
        for batch in loader:
            accelerator.backward(model(**batch).loss)
        model = accelerator.unwrap_model(model)
        model.save_pretrained("out")
    """)


def test_gradients_averaged_by_hand():
    with_ddp("""
        for x in loader:
            model.module(x).sum().backward()
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
            optimizer.step()
    """)


def test_frozen_teacher_beside_the_student():
    with_prepared("""
        teacher = AutoModelForCausalLM.from_pretrained("gpt2-xl").requires_grad_(False)
        for batch in loader:
            accelerator.backward((model(**batch).logits - teacher(**batch).logits).sum())
    """)


def test_detached_target_from_the_inner_model():
    with_ddp("""
        for x in loader:
            target = model.module(x).detach()
            (model(x) - target).sum().backward()
    """)


def test_rebound_inside_the_epoch_loop():
    with_prepared("""
        for epoch in range(3):
            for batch in loader:
                accelerator.backward(model(**batch).loss)
            model = accelerator.unwrap_model(model)  # expect: unwrapped-training error
            model.save_pretrained("out")
    """).gains('    accelerator.unwrap_model(model).save_pretrained("out")')


def test_forward_through_module():
    with_ddp("""
        for x in loader:
            model.module(x).sum().backward()  # expect: unwrapped-training
            optimizer.step()
    """)


def test_forward_through_the_name_from_before_wrapping():
    with_group("""
        net = nn.Linear(1, 1)
        ddp = DDP(net)
        optimizer = torch.optim.SGD(ddp.parameters())
        net(torch.randn(1)).sum().backward()  # expect: unwrapped-training
        optimizer.step()
    """)
