"""A class that takes nothing from the built-in ones, written as docs/own-class.md says."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import mops_ppl as mops
from mops_ppl.classes.base import Terms
from mops_ppl.spaces import Box, Labels
from mops_ppl.testing import CHECKS, check_model_class


class Moves:
    def __init__(self):
        self.rows, self.starts = np.empty((0, 3)), np.empty(0)

    def update(self, episodes):
        kept = episodes.kept()
        state = kept.state[:, 0]
        rows = np.column_stack([kept.action, kept.next_state[:, 0] - state, kept.reward - state])
        self.rows = np.vstack([self.rows, rows])
        self.starts = np.append(self.starts, kept.context)

    def data(self):
        return {"rows": self.rows, "start": np.array(self.starts.sum() / max(len(self.starts), 1))}


class Climb(mops.ModelClass):
    """Each action adds its own mean gain to the height, and the height is the reward."""

    def __init__(self):
        super().__init__(Box(1), Labels(2, "action"), 3, return_range=(-10, 10))
        self.dims, self.coords = {"gain": ("action",)}, {"action": [0, 1]}

    def default_prior(self, name):
        return pm.Normal(name, dims=self.dims[name])

    def statistics(self):
        return Moves()

    def terms(self, parameters, data):
        gain, (action, move, error) = parameters["gain"], (data["rows"][:, i] for i in range(3))
        log_p = pm.logp(pm.Normal.dist(gain[action.astype("int64")]), move)
        value = 3 * (data["start"] + pt.max(gain))
        return Terms(pt.sum(error**2), action.shape[0], log_p.sum(), value)

    def plan(self, parameters, context):
        gain = parameters["gain"]
        return SimpleNamespace(value=3 * (context[0] + gain.max()), action=lambda *_: gain.argmax())

    def predict(self, parameters, episodes):
        moves = (episodes.next_state - episodes.state)[:, 0]
        return episodes.state[:, 0], stats.norm.logpdf(moves, parameters["gain"][episodes.action])

    def simulate(self, parameters, episodes, rng):
        means = episodes.state + parameters["gain"][episodes.action, None]
        return rng.normal(means), np.zeros(len(means), bool)


def test_it_keeps_the_contract():
    assert list(check_model_class(Climb())) == list(CHECKS)


def test_it_matches_quadrature_and_acts_on_what_it_learned():
    agent = mops.MOPS(Climb(), optimism=0.2, seed=0)
    agent.ask([0.0])
    rows = {"episode": range(4), "step": 0, "state": 0.0, "action": [0, 1, 1, 1], "reward": 0.0}
    agent.tell(rows | {"next_state": [-1.0, 1.0, 2.0, 1.0]})
    a, b = np.meshgrid(*[np.linspace(-5, 6, 300)] * 2)
    # Without optimism the gains are N(-1/2, 1/2) and N(1, 1/4).
    weights = np.exp(-((a + 0.5) ** 2) - 2 * (b - 1) ** 2 + 0.2 * 4 * 3 * np.maximum(a, b))
    drawn = agent.sample_posterior(1000, 2).posterior["gain"].mean(["chain", "draw"])
    np.testing.assert_allclose(drawn, [np.average(x, weights=weights) for x in (a, b)], atol=0.1)
    assert agent.greedy_policy()(0, [0.0]) == 1
