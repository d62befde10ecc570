"""The blocks of a learned reward, of endings and of length scales, against importance sampling."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.special import expit, log_expit, softmax

import mops_ppl as mops
from mops_ppl.samplers.conjugate import gaussian_endings
from tests import oracles

X, A = np.array([0.9, 0.6, -0.2, -0.8, 0.3, 0.1]), np.array([0, 1, 1, 0, 1, 0])
Y, PAID = np.array([0.5, 0.9, 0.3, -0.9, 0.7, -0.4]), np.array([0.2, 1.1, 0.4, -0.5, 0.9, 0.3])
ENDED, SIZE, OPTIMISM = Y > 0.6, 400_000, 0.5
TABLE = {"episode": range(6), "step": 0, "context": 0.5, "state": X, "action": A}
TABLE |= {"reward": PAID, "next_state": Y, "terminated": ENDED}


def one_step_draws(draws):
    """With a known W, one step from 0.5 leads to 0.25, or with action 1 to 0.75."""
    model_class = mops.KNR(
        [-1, 1], actions=2, horizon=1, features=lambda x, a: np.hstack([x, a]), noise=1
    )
    with pm.Model(coords=model_class.coords) as prior:
        pm.Normal("W", 0.5, 1e-9, dims=model_class.dims["W"])
        for name in ("reward_weights", "reward_offset", "ending_reward"):
            pm.Normal(name, 0, 0.6, shape=model_class.shapes[name])
        pm.Normal("ending_weights", 0, 1.5, dims="ending_feature")
        pm.Gamma("eta", 4, 2)
    agent = mops.MOPS(model_class, prior, optimism=OPTIMISM, eta_prime=0.7, seed=0)
    agent.tell(TABLE)
    found, psi = agent.sample_posterior(draws, 2).posterior, model_class.ending_features
    quantities = {name: found[name].values for name in ("value", "eta", "ending_reward")}
    return psi, quantities | {"odds": found["ending_weights"].values @ psi(np.array([[0.75]]))[0]}


def worst_z(psi, drawn, optimism):
    rng = np.random.default_rng(0)
    (slope, push, offset, bonus), eta = rng.normal(0, 0.6, (4, SIZE)), rng.gamma(4, 1 / 2, SIZE)
    features = psi(np.append(Y, [0.25, 0.75])[:, None])
    odds = features @ rng.normal(0, 1.5, (features.shape[1], SIZE))
    errors = (
        np.outer(X, slope) + np.outer(A, push) + offset + np.outer(ENDED, bonus) - PAID[:, None]
    )
    fit = 3 * np.log(eta) - eta * np.sum(errors**2, axis=0)
    fit += 0.7 * log_expit(np.where(ENDED, 1, -1)[:, None] * odds[:6]).sum(axis=0)
    value = 0.5 * slope + offset + np.max(np.outer([0, 1], push) + bonus * expit(odds[6:]), axis=0)
    known = {"value": value, "eta": eta, "ending_reward": bonus, "odds": odds[7]}
    return max(oracles.z_score(drawn[k], x, fit + 6 * optimism * value) for k, x in known.items())


def test_rewards_and_endings_match_and_not_the_density_without_optimism():
    psi, drawn = one_step_draws(400)
    assert worst_z(psi, drawn, OPTIMISM) < 4 < 6 < worst_z(psi, drawn, 0)


@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
def test_the_check_fails_if_endings_count_ten_times(monkeypatch):
    move = gaussian_endings.EndingBlock._move

    def overconfident(self, weights, count, target, rng):
        return move(self, weights, count, hot.setdefault(0, target._replace(eta_prime=7.0)), rng)

    hot = {}
    monkeypatch.setattr(gaussian_endings.EndingBlock, "_move", overconfident)
    assert worst_z(*one_step_draws(150), OPTIMISM) > 4


@pytest.mark.parametrize("gliding", [False, True])
def test_length_scales_match_the_models_own_prior_weighed_by_the_likelihood(gliding):
    model_class = mops.KNR(
        [-1, 1], [-1, 1], lambda x, a: x[:, 0], 1, features=6, noise=0.2, planner="search"
    )
    agent, bent = mops.MOPS(model_class, seed=0), X + np.cos(2.5 * X)
    agent.tell(TABLE | {"next_state": bent, "terminated": False})
    rng = np.random.default_rng(0)
    fits = list(agent.sampler.family.blocks[0].start(agent.posterior.target, rng).fits)
    for _ in range(1000 if gliding else 6000):
        fits.append(fits[-1].glide(fits[0], rng) if gliding else fits[-1].step(rng))
    drawn = np.array([fit.logs for fit in fits]).T
    names = ["W", "W_scale", "W_lengthscale"]
    with pm.Model(coords=model_class.coords) as prior:
        model_class.default_prior("W")
    # The data needs far larger waves than the prior expects, so the proposals are moved there.
    shift = np.array([0, 0, 3, 0, 0])
    logs = rng.normal(shift, 1, (50_000, 5))
    scale, length = np.exp(logs[:, :3]), np.exp(logs[:, 3:])
    default = model_class.weight_prior("W")
    sd = prior["W"].owner.op.dist_params(prior["W"].owner)[1]
    point = {prior[name]: x[:1] for name, x in zip(names[1:], (scale, length), strict=True)}
    sds = (
        default.sd * scale[:, default.groups] / (1 + length**2 @ default.frequencies.T**2 / 4) ** 2
    )
    np.testing.assert_allclose(sd.eval(point, mode="FAST_COMPILE"), sds[:1], rtol=1e-3)
    features = model_class.features(X[:, None], A[:, None])
    covariance = (features * sds[:, None] ** 2) @ features.T + 0.2**2 * np.eye(6)
    errors = bent - features @ default.mean[0]
    fit = -(np.linalg.solve(covariance, errors) @ errors + np.linalg.slogdet(covariance)[1]) / 2
    fit, known = fit - logs @ shift, logs.T
    assert softmax(fit).max() < 0.02
    assert max(oracles.z_score(x, y, fit) for x, y in zip(drawn, known, strict=True)) < 4
    assert max(oracles.z_score(x, y, -logs @ shift) for x, y in zip(drawn, known, strict=True)) > 6


def test_the_scales_of_a_noiseless_system_mix():
    rng = np.random.default_rng(0)
    x, a = rng.uniform(-1, 1, (2, 300))
    model_class = mops.KNR(
        [-1, 1], [-1, 1], lambda x, a: x[:, 0], 1, features=40, terminates=False, planner="search"
    )
    agent = mops.MOPS(model_class, seed=0)
    rows = {"episode": range(300), "step": 0, "state": x, "action": a, "reward": x}
    agent.tell(rows | {"next_state": np.sin(2 * x) + 0.3 * a * x})
    drawn = agent.sample_posterior(100, 2).posterior.dataset[["W_scale", "W_lengthscale"]]
    assert min(float(ess.min()) for ess in az.ess(drawn).values()) > 30
