"""A problem small enough that importance sampling from the prior gives its optimistic posterior."""

import functools

import numpy as np
from scipy.special import gammaln

import mops_ppl as mops
from tests.oracles import COLUMNS, counts_of, dirichlet_rows, play_at_random, start_values, z_score

S, A, H, SIZE = 4, 2, 3, 200_000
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


def default_transitions(rng, eta_prime):
    """Draw the shared level from the prior and the rows given the counts. Return the evidence."""
    spread, stay = rng.lognormal(2, 2.5, SIZE), rng.lognormal(-1.5, 1.5, SIZE)
    concentration = rng.lognormal(0.5, 2.5, SIZE)
    usual = spread[:, None, None] / S + stay[:, None, None] * np.eye(S)
    alpha = (concentration[:, None, None] * dirichlet_rows(rng, usual))[:, :, None].clip(1e-200)
    counts, total = eta_prime * counts_of(LOG, S, A), alpha.sum(axis=-1)
    evidence = (gammaln(alpha + counts) - gammaln(alpha)).sum(axis=(1, 2, 3))
    evidence += (gammaln(total) - gammaln(total + counts.sum(axis=-1))).sum(axis=(1, 2))
    scalars = {"P_spread": spread, "P_stay": stay, "P_concentration": concentration}
    return scalars | {"P": dirichlet_rows(rng, alpha + counts)}, evidence


def default_rewards(rng):
    centre, (between, within) = rng.uniform(-0.6, 0.6, SIZE), rng.beta(1, 5, (2, SIZE))
    level = rng.normal(centre[:, None], between[:, None], (SIZE, S))
    weights = rng.dirichlet([2, 1], SIZE)
    near = rng.normal(level[..., None], within[:, None, None], (SIZE, S, A))
    anywhere = rng.random(near.shape) < weights[:, 1, None, None]
    middle, spread = rng.normal(0, 0.15, SIZE), rng.beta(5, 9, SIZE)
    outliers = rng.normal(middle[:, None, None], spread[:, None, None], near.shape)
    return {
        "R_standard": np.where(anywhere, outliers, near),
        "R_outlier_centre": middle,
        "R_outlier_spread": spread,
        "R_centre": centre,
        "R_state_spread": between,
        "R_spread": within,
        "R_level": level,
        "R_weights": weights,
    }


def told_agent(prior=None, **settings):
    agent = mops.MOPS(mops.Tabular(S, A, H), prior, optimism=OPTIMISM, seed=0, **settings)
    agent.tell(LOG)
    return agent


def posterior_of(prior=None, draws=1500, **settings):
    agent = told_agent(prior, **settings)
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


@functools.lru_cache(2)
def default_draws(eta_prime):
    rng = np.random.default_rng(0)
    draws, evidence = default_transitions(rng, eta_prime)
    return draws | default_rewards(rng), evidence


def log_hope(draws, hold):
    distance = draws["R_outlier_centre"] ** 2 / 0.32 + np.log(draws["R_outlier_spread"] / 0.4) ** 2
    return np.log(draws["R_weights"][..., 1]) - hold * distance


def default_z(posterior, eta_prime=1.0, units=(0.5, 1.0), hope=0.0, hold=0.0):
    """`units` are the middle and the width of the rewards. The calibrated eta is taken as given."""
    draws, evidence = default_draws(eta_prime)
    unclipped, eta = units[0] + units[1] * draws["R_standard"], posterior["eta"].values[0, 0]
    R = unclipped.clip(0, 1)
    value = start_values(draws["P"], R, H)
    weights = evidence + OPTIMISM * 2 * value + hope * log_hope(draws, hold)
    for s, a, r in LOG[["state", "action", "reward"]].itertuples(index=False):
        weights -= eta[s, a] * (unclipped[:, s, a] - r) ** 2
    return worst_z(posterior, weights, value=value, R=R, **draws)
