from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest

from mops_ppl.results.checks import advise, check_draws

CHAIN = SimpleNamespace(
    independent=False, posterior=SimpleNamespace(model_class=SimpleNamespace(dims={}))
)
NOISE = np.random.default_rng(0).normal(size=(4, 4, 500))
APART = np.arange(4)[:, None]


def check(value=NOISE[0], hyper=NOISE[1], **stats):
    stats = {"reward": NOISE[2], "transition": NOISE[3]} | stats
    posterior = az.dict_to_dataset({"value": value, "hyper": hyper})
    return check_draws(posterior, az.dict_to_dataset(stats), CHAIN)


def test_independent_draws_and_constants_pass():
    assert not any(check().values())
    assert not any(check(reward=np.full((4, 500), -3.0) + 1e-15 * APART).values())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"value": NOISE[0] + APART}, "R-hat of value"),
        ({"value": NOISE[0, :, :10].repeat(50, axis=1)}, "effective draws in 2000"),
        ({"transition": NOISE[3] + APART}, "the transition term"),
        ({"hyper": NOISE[1] + 9 * APART}, "R-hat of hyper"),
        ({"diverging": np.arange(2000).reshape(4, 500) < 7}, "7 of 2000 transitions diverged"),
    ],
)
def test_each_fault_is_named(fault, message):
    problems = check(**fault)["sampling_problems"]
    assert message in problems
    assert ("Divergences" in advise(problems)) == ("diverging" in fault)


def test_a_slow_hyperparameter_is_only_noted():
    found = check(hyper=NOISE[1, :, :20].repeat(25, axis=1))
    assert not found["sampling_problems"]
    assert "hyper has" in found["slow_hyperparameters"]
