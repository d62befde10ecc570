"""The prior's mass near the truth (Definition 3), and what Theorem 1 then promises an agent."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, softmax

from mops_ppl import presets
from mops_ppl.agent import MOPS
from mops_ppl.posterior.density import as_weight
from mops_ppl.samplers import Enumeration
from mops_ppl.spaces import positive_integer
from mops_ppl.theory.bounds import regret_bound
from mops_ppl.theory.coefficient import read_generator
from mops_ppl.theory.comparison import Contexts, Models, TrueModel, comparisons, covered_class


class Guarantee(NamedTuple):
    """Theorem 1 for one agent.

    Attributes
    ----------
    regret : float
        The bound on pi_M's expected total regret, in the environment's reward units.
    trivial : float
        What any policy achieves: the number of episodes times the width of the return range.
    omega : float
        This and the rest went into `regret_bound`, for returns in [0, 1].
    dc : float
    alpha : float
    gamma : float

    Examples
    --------
    A bound says something only where it is below the trivial one:

    >>> bound = Guarantee(regret=900.0, trivial=100.0, omega=2.3, dc=4.0, alpha=0.5, gamma=0.01)
    >>> bound.regret < bound.trivial
    False
    """

    regret: float
    trivial: float
    omega: float
    dc: float
    alpha: float
    gamma: float


def omega(
    models: Models,
    truth: TrueModel,
    episodes: float,
    *,
    weights: ArrayLike | None = None,
    contexts: Contexts = None,
) -> float:
    """Return omega(episodes, p0) for a finite class: inf of episodes * e - ln p0(M(e)).

    M(e) holds the models whose shortfall V* - V_M, and whose KL divergence plus squared reward gap,
    are nowhere above e. The truth need not be in the class. The arguments are those of
    `decoupling`, except that an agent stands for its prior and `contexts` defaults to all states.

    Parameters
    ----------
    models : MOPS or Finite
    truth : gymnasium.Env, (P, R), dict or int
    episodes : float
    weights : array_like, shape (model,), optional
    contexts : list, optional

    Returns
    -------
    float

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.5, 0]], [[0.5, 1]]], horizon=1)
    >>> round(omega(arms, truth=0, episodes=100), 3)
    0.693
    """
    episodes = as_weight(episodes, "episodes")
    if isinstance(models, MOPS):
        prior = _prior(models)
        models, weights = models.model_class, prior if weights is None else weights
    radius = np.zeros(())
    for case in comparisons(models, truth, contexts, weights):
        true_P, true_R = case.dense(case.truth)
        misfit = [
            (rel_entr(true_P, P).sum(axis=-1) + (R - true_R) ** 2).max()
            for P, R in map(case.dense, case.models)
        ]
        starts = np.array([case.model_class.start_law(context) for context in case.contexts])
        values = np.array([model.solve().values[0] for model in case.models])
        shortfall = (case.truth.solve().values[0] - values) @ starts.T / case.width
        radius = np.maximum(radius, np.maximum(shortfall.max(axis=1), misfit))
    order = np.argsort(radius)
    radius, mass = radius[order], case.weights[order].cumsum()
    usable = np.isfinite(radius) & (mass > 0)
    costs = episodes * radius[usable] - np.log(mass[usable])
    return max(float(costs.min(initial=math.inf)), 0.0)


def guarantee(
    agent: MOPS, truth: TrueModel | None = None, *, episodes: int | None = None
) -> Guarantee:
    """Return Theorem 1's bound for an agent with a finite class and the paper's preset.

    The theorem assumes that the truth is in the class, and that rewards and returns are in [0, 1]
    once divided by the width of the return range. Neither is checked here. A discount, or
    states or actions that are not finite, are refused.

    Parameters
    ----------
    agent : MOPS
    truth : gymnasium.Env, (P, R), dict or int, optional
        It gives omega exactly. Otherwise the truth is taken to be the prior's least likely model.
    episodes : int, optional
        By default the agent's `episodes=`.

    Returns
    -------
    Guarantee

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.5, 0]], [[0.5, 1]]], horizon=1)
    >>> guarantee(mops.MOPS(arms, preset="paper", episodes=100)).trivial
    100.0
    """
    model_class, target = covered_class(agent), agent.posterior.target
    if not (
        agent.preset == "paper"
        and math.isclose(target.eta or 0, presets.default_eta("paper", model_class) or 0)
        and math.isclose(target.eta_prime, presets.PAPER_RATE)
    ):
        raise ValueError("Theorem 1 covers only preset='paper', with its own eta and eta_prime.")
    prior = _prior(agent)
    episodes = agent.settings["episodes"] if episodes is None else episodes
    episodes = positive_integer(episodes, "episodes")
    if callable(agent.settings["optimism"]):
        raise ValueError("Theorem 1 needs a constant optimism. Give a number, not a function.")
    width = model_class.return_range[1] - model_class.return_range[0]
    gamma = agent.posterior.optimism(1) * width
    generator = str(read_generator(None, agent))
    dc, alpha = presets.decoupling_bound(generator, model_class.dimensions())
    cost = -math.log(prior[prior > 0].min()) if truth is None else omega(agent, truth, episodes)
    bound = regret_bound(cost, episodes, model_class.horizon, dc, alpha, gamma)
    return Guarantee(bound * width, episodes * width, cost, dc, alpha, gamma)


def _prior(agent: MOPS) -> np.ndarray:
    if not isinstance(agent.sampler, Enumeration):
        raise ValueError(
            "omega is computed only for a finite class whose prior can be enumerated. For another, "
            "give your own omega to regret_bound; model_class.log_size(T) is its order in T."
        )
    return softmax(agent.sampler.log_prior)
