import math

import numpy as np
import pytest

import mops_ppl as mops
from mops_ppl.presets import optimism_rule
from tests.core_cases import random_finite
from tests.oracles import play_at_random


@pytest.mark.parametrize(
    ("generator", "dc", "alpha"),
    [("q", 2 * 3 * 2, 0.5), ("uniform", 2 * 2 * 3, 0.5), ("two-sample", 8 * 3**2 * 2, 0.25)],
)
def test_the_papers_weights_scale_with_the_width_of_returns(generator, dc, alpha):
    model_class = random_finite(return_range=(-1, 3))
    posterior = mops.MOPS(model_class, preset="paper", episodes=500, generator=generator).posterior
    assert (posterior.target.eta, posterior.target.eta_prime) == pytest.approx((1 / 96, 1 / 6))
    gamma = (math.log(6) / 500) ** (1 - alpha) * dc**-alpha / 3
    assert posterior.optimism(1) == posterior.optimism(400) == pytest.approx(gamma / 4)


def test_the_papers_rule_at_its_limits():
    assert optimism_rule(0, 100, 3, 12, 0.5) == 0
    assert optimism_rule(1, 100, 3, 0, 0.5) == optimism_rule(1e6, 1, 1, 1, 0.5) == 0.5
    with pytest.raises(ValueError, match="alpha"):
        optimism_rule(1, 100, 3, 12, 1)


def test_practical_optimism_is_positive_and_fades():
    posterior = mops.MOPS(mops.Tabular(3, 2, 4)).posterior
    gammas = np.array([posterior.optimism(10**k) for k in range(7)])
    assert posterior.target.eta_prime == 1
    assert (gammas > 0).all() and (np.diff(gammas) < 0).all() and gammas[-1] < gammas[0] / 100


@pytest.mark.parametrize("preset", ["practical", "paper"])
def test_the_unit_of_reward_does_not_change_the_posterior(preset):
    base = random_finite()
    log, found = play_at_random(base.P[0], base.R[0], 3, 10, seed=0), []
    for unit in (1, 50):
        ranges = {"reward_range": (0, unit), "return_range": (0, 3 * unit)}
        agent = mops.MOPS(
            mops.Finite(base.P, base.R * unit, 3, **ranges), preset=preset, episodes=9
        )
        agent.tell(log.assign(reward=log["reward"] * unit))
        found.append(agent.probabilities())
    np.testing.assert_allclose(*found)


def test_given_weights_enter_as_they_are():
    settings = {"preset": "paper", "eta": 3, "eta_prime": 0.5, "optimism": 0.25}
    posterior = mops.MOPS(random_finite(return_range=(0, 9)), **settings).posterior
    assert (posterior.target.eta, posterior.target.eta_prime, posterior.optimism(7)) == (
        3,
        0.5,
        0.25,
    )
