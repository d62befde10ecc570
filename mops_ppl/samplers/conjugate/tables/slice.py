"""Slice sampling of one scalar hyperparameter, with everything else integrated out."""

import math

import numpy as np
from numpy.random import Generator

from mops_ppl.compiled import jit
from mops_ppl.samplers.conjugate.variates import kernel

# A prior is a vector: its support, its start, and the coefficients of its log-density, which is
# LOG log x + LOG_SQUARE (log x)^2 + LINEAR x + SQUARE x^2 + INVERSE / x + COMPLEMENT log(1 - x)
# + TAIL log(1 + (x / TAIL_SCALE)^2). A constant has LOW = HIGH.
FIELDS = 11
LOW, HIGH, START, LOG, LOG_SQUARE, LINEAR, SQUARE, INVERSE, COMPLEMENT, TAIL, TAIL_SCALE = range(
    FIELDS
)

# A likelihood is a sum of terms, one in each row (a, b, c, weight), of one of these kinds.
RISING = 0  # weight (log Gamma(a + b x + c) - log Gamma(a + b x)); only the second if c is NaN
VARIANCE = 1  # b ~ Normal(level, a + x^2), where a run of equal c shares level ~ Normal(0, weight)

LOG_WIDTH, WIDTH = 10.0, 1.5
LOG_LIMIT = 40.0


@jit(_nrt=False, error_model="numpy")
def slice_step(
    rng: Generator,
    prior: np.ndarray,
    x: float,
    kind: int,
    terms: np.ndarray,
    linear: float,
    square: float,
) -> float:
    """Move x reversibly for its prior times the terms times exp(linear x + square x^2)."""
    if prior[LOW] == prior[HIGH]:
        return x
    positive = prior[LOW] >= 0
    origin, width = (math.log(x), LOG_WIDTH) if positive else (x, WIDTH)
    # Many terms usually make a narrow posterior, which a narrow interval finds sooner.
    width *= (1 + len(terms)) ** (-0.5 * rng.random())
    left = origin - width * rng.random()
    right, point, level = left + width, origin, math.nan
    while right - left > 1e-13:
        value = math.exp(point) if positive else point
        density = -math.inf
        if prior[LOW] < value < prior[HIGH] and not (positive and abs(point) > LOG_LIMIT):
            density = log_prior(prior, value) + positive * point
            density += (linear + square * (value + x)) * (value - x)  # from x, to keep its digits
            density += _rising(terms, value) if kind == RISING else _variance(terms, value)
        if math.isnan(level):
            if math.isnan(density):
                return x
            level = density - rng.standard_exponential()
        elif density > level:
            return value
        elif point < origin:
            left = point
        else:
            right = point
        point = left + (right - left) * rng.random()
    return x


@jit(error_model="numpy")
def scale_step(
    rng: Generator,
    priors: np.ndarray,
    values: np.ndarray,
    moving: np.ndarray,
    terms: np.ndarray,
    linear: float,
) -> None:
    """Multiply the positive ``values[moving]`` by one factor, reversibly.

    The `RISING` terms and `linear` are the factor's likelihood. Its prior is that of the scaled
    values, times the Jacobian.
    """
    joint = np.zeros(FIELDS)
    joint[HIGH], joint[LOG] = math.inf, len(moving) - 1
    for k in moving:
        prior, x = priors[k], values[k]
        joint[LOW] = max(joint[LOW], max(prior[LOW], math.exp(-LOG_LIMIT)) / x)
        joint[HIGH] = min(joint[HIGH], min(prior[HIGH], math.exp(LOG_LIMIT)) / x)
        joint[LOG] += prior[LOG] + 2 * prior[LOG_SQUARE] * math.log(x)
        joint[LOG_SQUARE] += prior[LOG_SQUARE]
        joint[LINEAR] += prior[LINEAR] * x
        joint[SQUARE] += prior[SQUARE] * x * x
        joint[INVERSE] += prior[INVERSE] / x
    factor = slice_step(rng, joint, 1.0, RISING, terms, linear, 0.0)
    # The priors' other terms do not add up to one of their own kind, so they accept or reject.
    gain = 0.0
    for k in moving:
        gain += _other_terms(priors[k], factor * values[k]) - _other_terms(priors[k], values[k])
    if gain >= 0 or -gain < rng.standard_exponential():
        for k in moving:
            values[k] *= factor


@kernel
def log_prior(prior: np.ndarray, x: float) -> float:
    """Return a prior's log-density inside its support, up to a constant."""
    total = (prior[LINEAR] + prior[SQUARE] * x) * x
    if prior[LOW] >= 0:
        log = math.log(x)
        total += (prior[LOG] + prior[LOG_SQUARE] * log) * log + prior[INVERSE] / x
    return total + _other_terms(prior, x)


@kernel
def _other_terms(prior: np.ndarray, x: float) -> float:
    total = 0.0
    if prior[COMPLEMENT]:
        total += prior[COMPLEMENT] * math.log1p(-x)
    if prior[TAIL]:
        total += prior[TAIL] * math.log1p((x / prior[TAIL_SCALE]) ** 2)
    return total


@kernel
def _rising(terms: np.ndarray, x: float) -> float:
    total, product, last, last_log_gamma = 0.0, 1.0, math.nan, 0.0
    for i in range(len(terms)):
        start, count, weight = terms[i, 0] + terms[i, 1] * x, terms[i, 2], terms[i, 3]
        if weight == 1 and count <= 8 and count == math.floor(count):
            # Most counts are small, and a product needs one logarithm for many terms.
            for k in range(int(count)):
                product *= start + k
            if not 1e-100 < product < 1e100:
                total, product = total + math.log(product), 1.0
            continue
        if start != last:
            last, last_log_gamma = start, math.lgamma(start)
        total += weight * ((math.lgamma(start + count) if count == count else 0) - last_log_gamma)
    return total + math.log(product)


@kernel
def _variance(terms: np.ndarray, x: float) -> float:
    total, product, level, doubt = 0.0, 1.0, 0.0, 0.0
    for i in range(len(terms)):
        if i == 0 or terms[i, 2] != terms[i - 1, 2]:
            level, doubt = 0.0, terms[i, 3]
        # One step of a Kalman filter for the level.
        noise, gap = terms[i, 0] + x * x, terms[i, 1] - level
        gain = 1 / (noise + doubt)
        total, product = total + gap * gap * gain, product * (noise + doubt)
        level, doubt = level + gap * doubt * gain, doubt * noise * gain
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return -0.5 * (total + math.log(product))


@kernel
def put_term(terms: np.ndarray, used: int, a: float, b: float, c: float, weight: float) -> int:
    """Write a term after the `used` ones, and return how many there are now."""
    terms[used, 0], terms[used, 1], terms[used, 2], terms[used, 3] = a, b, c, weight
    return used + 1
