import pytest

from tests.rules.openings import with_prepared


@pytest.mark.parametrize(
    "gathered",
    [
        "gather_for_metrics(batch['labels'])",
        "gather(model(**batch).loss)",
        "gather(model(**batch).loss.repeat(8))",
        "gather((batch['labels'] == 1).sum())",
    ],
)
def test_nothing_per_sample_is_repeated(gathered):
    with_prepared(f"""
        for batch in eval_loader:
            result = accelerator.{gathered}
    """)


def test_trimmed_by_hand():
    with_prepared("""
        labels = []
        for batch in eval_loader:
            labels.append(accelerator.gather(batch["labels"]))
        labels = torch.cat(labels)[: len(held_out)]
    """)


def test_last_batch_is_dropped():
    with_prepared("""
        for batch in accelerator.prepare(DataLoader(held_out, drop_last=True)):
            labels = accelerator.gather(batch["labels"])
    """)


def test_negatives_for_a_contrastive_loss():
    with_prepared("""
        for batch in loader:
            features = model(**batch).logits
            accelerator.backward((features @ accelerator.gather(features).T).sum())
    """)


def test_predictions():
    with_prepared("""
        for batch in eval_loader:
            with torch.no_grad():
                predictions = model(**batch).logits.argmax(-1)
            print(accelerator.gather(predictions))  # expect: gather-duplicates-samples warning
    """).gains("accelerator.gather_for_metrics(predictions)")
