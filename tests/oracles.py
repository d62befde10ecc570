"""Answers worked out in plain NumPy, with none of the library's code, and data to try them on."""

import arviz as az
import numpy as np
import pandas as pd

COLUMNS = ["episode", "step", "state", "action", "reward", "next_state"]


def start_values(P, R, horizon, start=0):
    """V(start) for a stack of models: P is (model, state, action, next_state)."""
    V = np.zeros(P.shape[:2])
    for _ in range(horizon):
        V = (R + np.einsum("msat,mt->msa", P[..., : P.shape[1]], V)).max(axis=-1)
    return V[:, start]


def dirichlet_rows(rng, alpha):
    """One Dirichlet draw for each row of `alpha`, in logs so that tiny parameters work."""
    log_g = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
    g = np.exp(log_g - log_g.max(axis=-1, keepdims=True))
    return g / g.sum(axis=-1, keepdims=True)


def counts_of(log, n_states, n_actions):
    counts = np.zeros((n_states, n_actions, n_states))
    np.add.at(counts, (log["state"], log["action"], log["next_state"]), 1)
    return counts


def weighted_mean(values, log_weights):
    """A self-normalised importance estimate and its standard error."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def z_score(draws, values, log_weights):
    """How many standard errors the mean of (chain, draw) MCMC output is from the weighted one."""
    draws = np.atleast_2d(np.asarray(draws, float))
    mean, error = weighted_mean(np.asarray(values, float), log_weights)
    own = max(draws.var(), weighted_mean((values - mean) ** 2, log_weights)[0])
    effective = min(float(az.ess(draws, method="mean")), draws.size) if draws.std() else draws.size
    return abs(draws.mean() - mean) / np.sqrt(error**2 + own / effective)


def play_at_random(P, R, horizon, episodes, seed, bernoulli=True):
    """A log of uniformly random actions, always from state 0."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        state = 0
        for step in range(horizon):
            action = rng.integers(P.shape[1])
            following = rng.choice(len(P), p=P[state, action])
            reward = float(rng.random() < R[state, action]) if bernoulli else R[state, action]
            rows.append((episode, step, state, action, reward, following))
            state = following
    return pd.DataFrame(rows, columns=COLUMNS)


def riverswim():
    P, R = np.zeros((6, 2, 6)), np.zeros((6, 2))
    for state in range(6):
        P[state, 0, max(state - 1, 0)] = 1
    for state in range(1, 5):
        P[state, 1, state - 1 : state + 2] = 0.05, 0.6, 0.35
    P[0, 1, :2], P[5, 1, 4:] = (0.4, 0.6), (0.4, 0.6)
    R[0, 0], R[5, 1] = 0.005, 1
    return P, R


def lopsided_river_log(rights=200, lefts=4, seed=0):
    """RiverSwim with many tries of "right" and a few of "left" in each state, in random order."""
    (P, R), rng = riverswim(), np.random.default_rng(seed)
    pairs = [(s, a) for s in range(6) for a, n in enumerate((lefts, rights)) for _ in range(n)]
    rows = [
        (*divmod(i, 20), s, a, R[s, a], rng.choice(6, p=P[s, a]))
        for i, (s, a) in enumerate(rng.permutation(pairs))
    ]
    return pd.DataFrame(rows, columns=COLUMNS).assign(context=0)


def river_values(log, size, seed=0):
    """V(0) of draws from the Dirichlet(1/6) posterior without optimism."""
    rng, alpha = np.random.default_rng(seed), counts_of(log, 6, 2) + 1 / 6
    batches = (np.broadcast_to(alpha, (20_000, 6, 2, 6)) for _ in range(size // 20_000))
    return np.concatenate(
        [start_values(dirichlet_rows(rng, a), riverswim()[1], 20) for a in batches]
    )
