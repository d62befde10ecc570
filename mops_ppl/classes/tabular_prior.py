"""The default prior of `Tabular`, in PyMC. Its constants also drive the conjugate sampler.

Transitions
    The actions of a state share Dirichlet parameters alpha[s, j] ~ Gamma(spread / C, spread /
    concentration) over the C columns, and P[s, a] ~ Dirichlet(alpha[s]). `concentration` is the
    mean total of alpha[s]: small for nearly deterministic moves. `spread` is small when a state
    has few successors. Both are learned, from priors that lean to small values: hopes of a
    shortcut to some far state cost more regret than anything else. The pull on `spread` grows
    with the number of states, so that it gives way to many successors a state, not to many states.
    It eases as moves become deterministic: one try then settles where an action leads, so the
    hope that an untried one leads somewhere new costs little, and it is what finds a goal.
    With known rewards there is no pull, as that hope is then the only reason to try an action.
Mean rewards
    A mixture, with learned weights, of a uniform part and narrow lumps at the ends of the range and
    at zero, where most rewards of most problems lie.
Precisions
    eta[s, a] ~ Gamma(ETA_SHAPE, eta_rate), with a learned rate. The rate has a floor, because a
    few equal rewards do not show that a pair is noiseless: they may be a rare reward's zeros.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import log_softmax, ndtr, wrightomega

CONCENTRATION = (8.0, 1.4)  # shape and scale of an inverse gamma
SPREAD = (0.04, 0.03)  # its median is the first, plus the second over the concentration
SPREAD_PULL = 1.0  # the precision of its logarithm, for each state
OPEN_SPREAD = (2.0, 0.0, 1.25)  # `SPREAD` and the sd of the logarithm, when rewards are known
LUMP_WIDTH = 1e-5  # sd, as a share of the range; a lump's offset from its end adds up in V
UNIFORM_WEIGHT, LUMPS_WEIGHT = 2.0, 1.0  # beta parameters of the uniform part's share
TOP_WEIGHT, OTHER_WEIGHT = 20.0, 4.0  # Dirichlet parameters of the lumps' shares of the remainder
ETA_SHAPE = 12.0
ETA_RATE = (100.0, 1.35)  # index and floor of a Pareto, for a reward range of width 1


class RewardParts(NamedTuple):
    """The mixture behind the mean rewards: a uniform part, then one lump at each centre."""

    names: list[str]
    centres: list[float]
    width: float
    weights: list[float]
    peaks: list[float]  # each part's highest density


def reward_parts(reward_range: tuple[float, float]) -> RewardParts:
    """Return the parts of the prior on mean rewards."""
    low, high = reward_range
    width = LUMP_WIDTH * (high - low)
    lumps = {"bottom": (low, OTHER_WEIGHT), "top": (high, TOP_WEIGHT)}
    if low + 3 * width < 0 < high - 3 * width:
        lumps["zero"] = (0.0, OTHER_WEIGHT)
    centres, weights = zip(*lumps.values(), strict=True)
    inside = (ndtr((high - centre) / width) - ndtr((low - centre) / width) for centre in centres)
    peaks = [1 / (high - low), *(1 / (mass * width * math.sqrt(2 * math.pi)) for mass in inside)]
    return RewardParts(["uniform", *lumps], list(centres), width, [UNIFORM_WEIGHT, *weights], peaks)


def spread_prior(shape: tuple[int, ...], known_rewards: bool) -> tuple[float, float, float]:
    """Return `SPREAD` and the sd of log `P_spread`, for a `P` of this shape."""
    if known_rewards:
        return OPEN_SPREAD
    return *SPREAD, (SPREAD_PULL * math.prod(shape[:-2])) ** -0.5


def eta_rate_prior(reward_range: tuple[float, float]) -> tuple[float, float]:
    """Return the index and the floor of the Pareto prior on the precisions' rate."""
    return ETA_RATE[0], ETA_RATE[1] * (reward_range[1] - reward_range[0]) ** 2


def transitions(dims: tuple[str, ...], shape: tuple[int, ...], known_rewards: bool) -> Any:
    """Add `P` and its hyperparameters to the model in context."""
    concentration = pm.InverseGamma("P_concentration", *CONCENTRATION)
    least, extra, sd = spread_prior(shape, known_rewards)
    spread = pm.LogNormal("P_spread", pt.log(least + extra / concentration), sd)
    known = pm.modelcontext(None).named_vars
    # In a posterior the counts choose the coordinates. The distribution of P never depends on them.
    if "transition_count" in known:
        seen = pt.specify_shape(known["eta_prime"] * known["transition_count"], shape)
        pin = seen.sum(axis=-1, keepdims=True)
    else:
        seen, pin = pt.zeros(shape), pt.full((*shape[:-1], 1), 10.0)
    actions = pt.minimum(seen, 1).sum(axis=-2, keepdims=True)
    log_alpha = _log_gamma("P_shared_raw", spread / shape[-1], actions)
    alpha = pt.exp(log_alpha) * concentration / spread
    log_weight = _log_gamma("P_raw", alpha, seen, pin)
    return pm.Deterministic("P", pt.special.softmax(log_weight, axis=-1), dims=dims)


def mean_rewards(dims: tuple[str, ...], reward_range: tuple[float, float]) -> Any:
    """Add `R` and the weights of its parts to the model in context."""
    low, high = reward_range
    parts = reward_parts(reward_range)
    pm.modelcontext(None).add_coord("R_part", parts.names)
    uniform = pm.Beta("R_uniform_raw", UNIFORM_WEIGHT, LUMPS_WEIGHT)
    lumped = (1 - uniform) * pm.Dirichlet("R_lumps_raw", np.array(parts.weights[1:]))
    weights = pm.Deterministic("R_weights", pt.concatenate([uniform[None], lumped]), dims="R_part")
    lumps = [pm.TruncatedNormal.dist(c, parts.width, lower=low, upper=high) for c in parts.centres]
    R = pm.Mixture(
        "R",
        weights,
        [pm.Uniform.dist(low, high), *lumps],
        dims=dims,
        default_transform=pm.distributions.transforms.Interval(low, high),
    )
    R.tag.lumped_range = low, high  # by which the NUTS sampler knows to give it moves of its own
    return R


def precisions(dims: tuple[str, ...], reward_range: tuple[float, float]) -> Any:
    """Add `eta` and its rate to the model in context."""
    index, floor = eta_rate_prior(reward_range)
    rate = pm.Pareto("eta_rate", index, floor)
    return pm.Gamma("eta", ETA_SHAPE, rate, dims=dims)


def _log_gamma(name: str, shape: Any, seen: Any, *pin: Any) -> Any:
    """Return log g for g ~ Gamma(shape, 1), in coordinates that suit NUTS at any shape.

    With a tiny shape, log g has a tail of length 1 / shape and g underflows. The free variable z
    has log g = z - exp(-z) / (shape + seen). It is then close to a standard Gumbel once the data
    has added `seen` to the shape. The result has the size of `seen`.

    Normalised along the last axis, g is Dirichlet and independent of its total. A `pin` adds to the
    total's own shape, which leaves the Dirichlet alone. With the row's count as its pin, the g of a
    row are independent given the data.
    """
    size = seen.type.shape
    shape = pt.broadcast_to(pt.maximum(shape, 1e-100), size)

    def logp(z: Any, shape: Any, seen: Any, *pin: Any) -> Any:
        tail = pt.exp(-z) / (shape + seen)
        y = z - tail
        density = shape * y - pt.exp(y) - pt.gammaln(shape) + pt.log1p(tail)
        if not pin:
            return density
        total = shape.sum(axis=-1, keepdims=True)
        tilt = pin[0] * pt.logsumexp(y, axis=-1, keepdims=True)
        return density + (tilt + pt.gammaln(total) - pt.gammaln(total + pin[0])) / size[-1]

    def random(shape: Any, seen: Any, *pin: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        def logs(shape: np.ndarray) -> np.ndarray:
            return np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape

        shape = np.broadcast_to(shape, size)
        y = logs(shape)
        if pin:
            y = log_softmax(y, axis=-1) + logs(shape.sum(axis=-1, keepdims=True) + pin[0])
        log_scale = np.log(shape + seen)
        return -log_scale - np.log(wrightomega(-y - log_scale))

    z = pm.CustomDist(name, shape, seen, *pin, logp=logp, random=random, shape=size)
    return z - pt.exp(-z) / (shape + seen)
