"""The comparison, on readings that real ranks would take too long or too many processes to give."""

from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis.training.comparison import Comparison
from rankwise.runtime.protocol.samples import Inner, Layout, NonFinite, Part, Reading, Sample


class Job:
    def __init__(self, size, heard=None, partners=None, **how):
        self.size, self.ranks, self.partners = size, range(heard or size), partners or {}
        self.comparison = Comparison(size, self.ranks, **how)

    def add(self, rank, now=0, **content):
        return self.comparison.add(Reading("job", rank, self.size, **content), now)

    def sample(self, rank, step, now=0, **changes):
        everyone = tuple(range(self.size))
        layout = Layout(
            ("a", "b"), (1, 0), (0, 0), (Part("replica", everyone, everyone),), False, self.partners.get(rank, ())
        )
        before = (0, 0) if step == 1 else None
        sample = Sample("SGD:2:1", step, (step, step), before, layout, batch=step * 10_000 + rank, loss=rank, rate=0.1)
        return self.add(rank, now, sample=replace(sample, **changes))

    def steps(self, steps, changes=lambda rank, step: {}):
        return [
            each for step in steps for rank in self.ranks for each in self.sample(rank, step, **changes(rank, step))
        ]


def test_one_rank_in_a_thousand_and_the_first_parameter_in_the_models_order():
    [found] = Job(1024).steps([1, 2, 3], lambda rank, step: {"after": (7, 7)} if (rank, step) == (700, 2) else {})
    assert (found.step, found.names) == (2, ("b", "a"))
    assert "between ranks 0-699,701-1023 and rank 700" in found.message


def test_a_rank_that_is_far_ahead_is_compared_when_the_other_catches_up():
    job = Job(2)
    assert not [each for step in range(1, 21) for each in job.sample(0, step)]
    assert not job.comparison.has_compared("SGD:2:1", 1)
    assert not job.sample(1, 1) + job.comparison.tick(1000)
    assert [each.step for each in job.sample(1, 2, after=(0, 0))] == [2]


def apart(rank, step):
    return {"after": (step, 100 * step + rank), "doubt": "no_sync"}


def test_replicas_that_may_yet_be_averaged_are_reported_when_the_steps_stop():
    job = Job(2)
    assert not job.steps([1, 2, 3], apart) + job.comparison.tick(5)
    assert [each.step for each in job.comparison.tick(11)] == [1]
    assert not job.comparison.finish()
    assert [each.step for each in Job(2, patient=False).steps([1], apart)] == [1]


@pytest.mark.parametrize(
    ("share", "partners", "ranks"),
    [
        (lambda rank: rank % 2, None, [(0, 1, 2, 3)]),  # The local rank is taken for the global one.
        (lambda rank: max(rank, 1), None, [(0, 1)]),
        (lambda rank: rank // 2, None, []),  # As under sequence parallelism.
        (lambda rank: 0, dict.fromkeys(range(4), (0, 1, 2, 3)), []),
    ],
)
def test_which_ranks_may_share_a_batch(share, partners, ranks):
    job = Job(4, partners=partners)
    found = job.steps(range(1, 9), lambda rank, step: {"batch": 10 * step + share(rank)})
    assert [each.ranks for each in found] == ranks
    assert bool(ranks) != ("Not judged: the batches" in job.comparison.closing_line())


@pytest.mark.parametrize(("slices", "ranks"), [(4, []), (2, [(0, 1, 2, 3)])])
def test_ranks_that_take_the_same_slice_of_one_batch_repeat_each_other(slices, ranks):
    found = Job(4).steps(range(1, 9), lambda rank, step: {"batch": step, "inner": (Inner(rank % slices, 0, True),)})
    assert [each.ranks for each in found] == ranks
    assert all(each.message.startswith("Ranks 0,2 give the model the same batches") for each in found)


@pytest.mark.parametrize(("apart", "randomness", "count"), [(0.1, 0, 0), (1e-5, 0, 1), (0.1, 1, 1)])
def test_losses_show_shares_only_beyond_rounding_and_random_numbers(apart, randomness, count):
    def changes(rank, step):
        return {"batch": step, "loss": 2 + rank * apart, "randomness": rank * randomness}

    assert len(Job(2).steps(range(1, 9), changes)) == count


def test_a_constant_input_is_the_data_only_if_the_losses_agree_too():
    assert not Job(2).steps(range(1, 9), lambda rank, step: {"batch": 1})
    assert Job(2).steps(range(1, 9), lambda rank, step: {"batch": 1, "loss": 0.5})


def test_a_nan_is_reported_though_the_other_ranks_say_no_more():
    job = Job(3)
    assert not job.add(0, non_finite=NonFinite("loss", 8, 7, 0, "NaN"))
    assert not job.add(1, non_finite=NonFinite("gradient", 2, 1, 0, "NaN", is_harmful=False))
    assert not job.add(2, non_finite=NonFinite("gradient", 7, 6, 0, "NaN", gradient="b", is_harmful=False))
    assert not job.comparison.tick(1)
    assert [(each.ranks, each.step, each.names) for each in job.comparison.tick(9)] == [((2,), 7, ("b",))]


def test_a_schedule_that_has_run_out_is_named_and_a_model_that_has_converged_is_not():
    def after_step_20(rate):
        return lambda rank, step: {"after": (20, 20), "rate": rate} if step > 20 else {}

    steps = [1, 20, 30, 100, 200, 300]
    assert [(each.kind, each.step) for each in Job(2).steps(steps, after_step_20(0.0))] == [
        ("parameters-not-updated", 30)
    ]
    assert not Job(2).steps(steps, after_step_20(0.1))


def test_a_node_by_itself_says_which_ranks_it_has_not_seen():
    job = Job(4, heard=2)
    assert not job.steps([1, 2])
    assert "Verified in 2 steps on 2 ranks: replicas agree" in job.comparison.closing_line()
    assert job.comparison.closing_line().endswith("ranks 2-3 (no step of theirs was seen from here).")


def test_the_closing_line_claims_no_loss_that_was_not_seen():
    job = Job(2)
    job.steps([1, 2], lambda rank, step: {"loss": None})
    assert "batches, the weights stay finite" in job.comparison.closing_line()


def test_batches_that_become_the_same_shortly_before_the_end():
    brief, longer = Job(2), Job(2)
    for job, steps in ((brief, [30]), (longer, [30, 40])):
        job.steps(range(1, 21))
        job.steps(steps, lambda rank, step: {"batch": step, "loss": 1})
    assert not brief.comparison.finish()
    assert "the same from step 30, too briefly to tell" in brief.comparison.closing_line()
    assert [(each.kind, each.step) for each in longer.comparison.finish()] == [("duplicate-data", 30)]


def test_a_loss_that_goes_bad_on_all_ranks_at_once_points_to_the_learning_rate():
    job = Job(2)
    [found] = [each for rank in (0, 1) for each in job.add(rank, non_finite=NonFinite("loss", 9, 8, 0, "infinity"))]
    assert "a lower learning rate" in found.remedy
