"""The moves of a mixture's parts, on data that were drawn from the prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl.samplers.conjugate.tables.mixture_jumps import jump

SITE = np.repeat([0.0, 1.0], 3)
# By place in `parts`. The second part has no levels.
LAWS = {
    (0, 0): stats.uniform(-0.6, 1.2),
    (1, 0): stats.beta(1, 5),
    (2, 0): stats.beta(1, 5),
    (3, 0): stats.beta(2, 1),
    (0, 1): stats.norm(0, 0.15),
    (2, 1): stats.beta(5, 9),
}


def from_the_prior(rng, size):
    parts = np.zeros((size, 4, 2))
    for place, law in LAWS.items():
        parts[:, *place] = law.rvs(size, random_state=rng)
    parts[:, 3, 1] = 1 - parts[:, 3, 0]
    return parts


def of_part(parts, part):
    return np.take_along_axis(parts, part[:, None].astype(int), 2).swapaxes(0, 1)


@pytest.mark.parametrize("n_scouts", [0, 3])
def test_jumps_keep_the_joint_law_of_parts_assignments_and_data(n_scouts):
    rng, size, error = np.random.default_rng(0), 10_000, 0.01
    block = mops.MOPS(mops.Tabular(2, 3, 1)).sampler.family.blocks[1]
    parts, scouts = from_the_prior(rng, size), from_the_prior(rng, n_scouts)
    part = rng.random((size, 6)) < parts[:, 3, 1:]
    centre, between, width, _ = of_part(parts, part)
    level = centre + between * rng.standard_normal((size, 2))[:, SITE.astype(int)]
    mean = rng.normal(level, np.sqrt(width**2 + error))
    tried, before = np.stack(np.broadcast_arrays(error, mean, SITE, part), -1), parts.copy()
    for own, rows in zip(parts, tried, strict=True):
        jump(rng, rows, own, block._hyperpriors, np.array([2.0, 1.0]), scouts, 30)
    assert (parts != before).any(axis=(1, 2)).mean() > 0.2
    for place, law in LAWS.items():
        assert stats.kstest(parts[:, *place], law.cdf).pvalue > 0.001
    centre, between, width, _ = of_part(parts, tried[..., 3])
    residual = (mean - centre) / np.sqrt(between**2 + width**2 + error)
    assert stats.kstest(residual[:, 2], stats.norm.cdf).pvalue > 0.001
    excess = tried[..., 3].mean(axis=1) - parts[:, 3, 1]
    assert abs(excess.mean()) < 4 * stats.sem(excess)


def test_a_chain_leaves_a_minor_mode():
    # A narrow part can hold either cluster, and the larger one is far likelier.
    rng, model_class = np.random.default_rng(0), mops.Tabular(1, 300, 1)
    with pm.Model() as prior:
        narrow = pm.Normal.dist(pm.Uniform("centre", 0, 1), 0.002)
        pm.Mixture("R", [0.5, 0.5], [narrow, pm.Normal.dist(0.5, 0.3)], shape=(1, 300))
    agent, rewards = mops.MOPS(model_class, prior, eta=1e6), np.repeat([0.2, 0.8], [100, 200])
    rows = {"episode": range(300), "step": 0, "state": 0, "next_state": 0}
    agent.tell(rows | {"action": range(300), "reward": rewards})
    block, target = agent.sampler.family.blocks[1].for_chain(rng), agent.estimate_target()
    state = block.start(target, rng)
    assert state.parts[0, 0] == pytest.approx(0.8, abs=0.01)
    parts = state.parts.copy()
    parts[0, 0] = 0.2
    parts, _ = block._move_parts(state._replace(parts=parts, levels=parts[:1]), target, 1500)
    assert parts[0, 0] == pytest.approx(0.8, abs=0.01)
