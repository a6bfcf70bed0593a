import pytest

from nnrt.nnabla import utils


@pytest.mark.parametrize(
    ("name", "arguments", "rates"),
    [
        ("PolynomialScheduler", (8, 4, 2), [8, 4.5, 2, 0.5, 0, 0]),
        ("CosineScheduler", (8, 3), [8, 6, 2, 0, 0, 0]),
        ("ExponentialScheduler", (8, 0.5, 2), [8, 8, 4, 4, 2, 2]),
        ("StepScheduler", (8, 0.5, [4, 1]), [8, 4, 4, 4, 2, 2]),
    ],
)
def test_rates_with_and_without_warming_up(name, arguments, rates):
    schedulers = utils.learning_rate_scheduler
    plain = getattr(schedulers, name)(*arguments)
    warmed = schedulers.LinearWarmupScheduler(plain, 2)
    assert list(map(plain.get_learning_rate, range(6))) == pytest.approx(rates)
    assert list(map(warmed.get_learning_rate, range(6))) == pytest.approx([4, *rates[1:]])


def test_a_missing_utility_points_to_the_list():
    with pytest.raises(AttributeError, match=r"no nnabla\.utils\.absent\. .*What is missing"):
        _ = utils.absent
