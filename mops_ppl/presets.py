"""The weights of the density's three terms, when the user gives none.

The paper assumes returns in [0, 1]. For returns of width c, eta scales by 1 / c^2 and gamma by
1 / c, and eta_prime stays.
"""

import math
from collections.abc import Callable

from mops_ppl.classes.base import Dimensions, ModelClass
from mops_ppl.classes.tabular import Tabular

PRESETS = ("practical", "paper")
PAPER_RATE = 1 / 6
PRACTICAL_OPTIMISM = 0.7
TABLE_OPTIMISM = 3.0  # a table's pairs share no evidence, so one run of bad luck can hide a prize
LEAST_HOPE, HOPE_PER_ROOT = 40.0, 3.0


def optimism_rule(log_size: float, episodes: int, horizon: int, dc: float, alpha: float) -> float:
    """Return the paper's gamma, min(0.5, (ln N / T)^(1 - alpha) dc^-alpha / H).

    Parameters
    ----------
    log_size : float
        ln N for a finite class, omega(T) for an infinite one.
    episodes : int
    horizon : int
    dc : float
        The decoupling coefficient.
    alpha : float
        Its exponent, in (0, 1/2].

    Returns
    -------
    float

    Examples
    --------
    >>> optimism_rule(log_size=4, episodes=100, horizon=10, dc=4, alpha=0.5)
    0.01
    """
    if not 0 < alpha <= 0.5:
        raise ValueError(f"The rule holds for alpha in (0, 1/2], not {alpha}.")
    if log_size == 0:
        return 0.0  # with one model there is nothing to explore
    if dc == 0:
        return 0.5
    return min(0.5, (log_size / episodes) ** (1 - alpha) * dc**-alpha / horizon)


def decoupling_bound(
    generator: str, dimensions: Dimensions | tuple[float, float, float], kappa: float = 1.0
) -> tuple[float, float]:
    """Return (dc, alpha) from Propositions 3 to 7, given (effective) feature dimensions.

    Parameters
    ----------
    generator : {"q", "uniform", "design", "two-sample"}
    dimensions : (float, float, float)
        Those of the state's features, the action's and the pair's.
    kappa : float
        The constant of the witness rank, in (0, 1].

    Returns
    -------
    dc : float
    alpha : float

    Examples
    --------
    >>> decoupling_bound("q", (6, 2, 12))
    (24.0, 0.5)
    """
    state, action, pair = dimensions
    if generator == "q":
        return 2 * pair / kappa**2, 0.5
    if generator in ("uniform", "design"):
        return 2 * action * state / kappa**2, 0.5
    if generator == "two-sample":
        return 8 * state**2 * action / kappa**4, 0.25
    raise ValueError("The paper bounds decoupling for its own generators only. Give optimism=.")


def default_eta(preset: str, model_class: ModelClass) -> float | None:
    """Return the preset's eta, or None if it is learned."""
    if preset == "paper":
        return PAPER_RATE / _return_width(model_class, "eta") ** 2
    return model_class.default_eta()


def default_eta_prime(preset: str) -> float:
    """Return the preset's eta_prime."""
    return PAPER_RATE if preset == "paper" else 1.0


def default_optimism(
    preset: str, model_class: ModelClass, generator: str, episodes: int | None
) -> Callable[[int], float]:
    """Return the preset's gamma, as a function of the number of episodes so far.

    Where `is_relative`, it is yet to be divided by the width of returns.
    """
    width = 1.0 if is_relative(preset, model_class) else _return_width(model_class, "optimism")
    if preset == "practical":
        # The total weight on V grows like log t: enough to outlast a run of bad luck in a pair,
        # and too slowly to keep paying for models that the data has ruled out.
        # With no top to the rewards, a stronger tilt would go to models of unreachable riches.
        bounded = isinstance(model_class, Tabular) and not is_relative(preset, model_class)
        scale = TABLE_OPTIMISM if bounded else PRACTICAL_OPTIMISM
        return lambda seen: scale * math.log1p(seen) / (width * seen)
    if model_class.discount < 1:
        raise ValueError("The paper's rule for optimism holds without a discount. Give optimism=.")
    if episodes is None:
        raise ValueError(
            "preset='paper' sets optimism from the length of the run: give episodes=T, or optimism."
        )
    dc, alpha = decoupling_bound(generator, model_class.dimensions())
    gamma = optimism_rule(model_class.log_size(episodes), episodes, model_class.horizon, dc, alpha)
    return lambda seen: gamma / width


def is_relative(preset: str, model_class: ModelClass) -> bool:
    """Whether the preset's optimism takes its scale from the rewards seen."""
    low, high = model_class.return_range
    return preset == "practical" and not math.isfinite(high - low)


def hope_weight(model_class: ModelClass) -> float:
    """Return the weight of the `hope` potential."""
    # Each tried pair counts against it, so a large table needs more.
    n_pairs = 0 if model_class.allowed is None else model_class.allowed.sum()
    return max(LEAST_HOPE, HOPE_PER_ROOT * math.sqrt(n_pairs))


def _return_width(model_class: ModelClass, weight: str) -> float:
    low, high = model_class.return_range
    if not math.isfinite(high - low):
        raise ValueError(
            f"The preset scales {weight} by the range of returns, which {model_class!r} leaves "
            f"unbounded. Give the class a reward_range or a return_range, or give {weight}=."
        )
    return high - low
