"""A problem small enough that importance sampling from the prior gives its optimistic posterior."""

import functools

import numpy as np
from scipy.special import gammaln, xlogy

import mops_ppl as mops
from mops_ppl.classes import tabular_prior
from tests.oracles import COLUMNS, counts_of, dirichlet_rows, play_at_random, start_values, z_score

S, A, H, SIZE = 4, 2, 3, 300_000
TRUE_P = np.eye(S)[[[0, 1], [0, 2], [1, 3], [3, 3]]] * 0.8 + 0.05
LOG = play_at_random(TRUE_P, np.full((S, A), 0.4), H, episodes=2, seed=3)
LOG["reward"] = [0.0, 0.3, 0.0, 0.1, 1.0, 0.0]
OPTIMISM = 0.75


def log_weights(P, R, eta, eta_prime, learned_eta):
    """The three terms of the density, written out row by row. Returns them and V(0)."""
    eta = np.broadcast_to(np.reshape(eta, np.shape(eta) + (1,) * (3 - np.ndim(eta))), R.shape)
    value = start_values(P, R, H)
    total = OPTIMISM * 2 * value
    for _, _, s, a, r, following in LOG[COLUMNS].itertuples(index=False):
        total += -eta[:, s, a] * (R[:, s, a] - r) ** 2 + learned_eta * np.log(eta[:, s, a]) / 2
        with np.errstate(divide="ignore"):
            total += eta_prime * np.log(P[:, s, a, following])
    return total, value


def default_transitions(rng):
    """Draws that lean to the transitions seen, which the prior seldom has, and log prior / law."""
    shape, scale = tabular_prior.CONCENTRATION
    concentration = scale / rng.gamma(shape, size=(SIZE, 1, 1, 1))
    least, extra, sd = tabular_prior.spread_prior((S, A, S), known_rewards=False)
    spread = rng.lognormal(np.log(least + extra / concentration), sd)
    rate, tilt = spread / concentration, 0.4 * counts_of(LOG, S, A)
    seen = tilt.any(axis=1, keepdims=True)
    # A state's alpha is a gamma total times Dirichlet shares.
    pull, n_seen = np.broadcast_to(spread / S, (SIZE, S, 1, S)), seen.sum(axis=-1, keepdims=True)
    shares = dirichlet_rows(rng, pull + seen).clip(1e-100)
    alpha = (shares * rng.gamma(spread, size=(SIZE, S, 1, 1)) / rate).clip(1e-200)
    P = dirichlet_rows(rng, alpha + tilt)
    ratio = (seen * np.log(pull / shares)).sum(axis=(1, 2, 3))
    ratio += (gammaln(spread) - gammaln(spread + n_seen)).sum(axis=(1, 2, 3))
    total, rows = alpha.sum(axis=-1), tilt.sum(axis=-1)
    ratio += (gammaln(total) - gammaln(total + rows)).sum(axis=(1, 2))
    ratio += (gammaln(alpha + tilt) - gammaln(alpha) - xlogy(tilt, P)).sum(axis=(1, 2, 3))
    return P, {"P_concentration": concentration.ravel(), "P_spread": spread.ravel()}, ratio


def default_rewards(rng):
    t = tabular_prior
    uniform = rng.beta(t.UNIFORM_WEIGHT, t.LUMPS_WEIGHT, (SIZE, 1, 1))
    top = rng.beta(t.TOP_WEIGHT, t.OTHER_WEIGHT, (SIZE, 1, 1))
    lump = np.abs(rng.normal(0, t.LUMP_WIDTH, (SIZE, S, A)))
    lump = np.where(rng.random(lump.shape) < top, 1 - lump, lump)
    weights = np.hstack([uniform, (1 - uniform) * (1 - top), (1 - uniform) * top])[:, :, 0]
    return np.where(rng.random(lump.shape) < uniform, rng.random(lump.shape), lump), weights


def default_precisions(rng):
    index, floor = tabular_prior.ETA_RATE
    rate = floor * (1 + rng.pareto(index, SIZE))
    return rng.gamma(tabular_prior.ETA_SHAPE, 1 / rate[:, None, None], (SIZE, S, A)), rate


def posterior_of(prior=None, draws=1500, **settings):
    agent = mops.MOPS(mops.Tabular(S, A, H), prior, optimism=OPTIMISM, seed=0, **settings)
    agent.tell(LOG)
    return agent, agent.sample_posterior(draws, 2)["posterior"]


def worst_z(posterior, weights, **reference):
    """The largest z-score over `value`, each entry of each table, and positive scalars' logs."""
    scores = []
    for name, values in reference.items():
        draws = posterior[name].values
        if name != "value" and values.ndim == 1 and values.min() > 0:
            draws, values = np.log(draws), np.log(values)
        for index in np.ndindex(values.shape[1:]):
            scores.append(z_score(draws[..., *index], values[..., *index], weights))
    return max(scores)


@functools.cache
def default_draws():
    rng = np.random.default_rng(0)
    (P, hyper, ratio), (R, R_weights), (eta, rate) = (
        draw(rng) for draw in (default_transitions, default_rewards, default_precisions)
    )
    return {"P": P, "R": R, "eta": eta, "R_weights": R_weights, "eta_rate": rate, **hyper}, ratio


def default_z(posterior, eta_prime=1.0):
    draws, ratio = default_draws()
    weights, value = log_weights(draws["P"], draws["R"], draws["eta"], eta_prime, True)
    return worst_z(posterior, weights + ratio, value=value, **draws)
