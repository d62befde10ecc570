"""One Bayesian linear regression whose prior sds and noise depend on a few unknown scales.

Given the scales, the weights are normal, so they can be integrated out. The scales then move on
their marginal: by Metropolis steps, whose proposals follow its slope and its Fisher information,
and by Hamiltonian trajectories, which follow the long ridge between a scale and its length scales.

A simulator without noise makes the weights' precision far too ill-conditioned to be formed, so
everything comes from a QR decomposition of the data stacked under the prior.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from mops_ppl.samplers.conjugate.gaussian_scales import ScalePrior

MAX_CLIMB, MAX_STRIDE = 40, 2.0  # steps of a search for the mode, and e-folds in each
NOISE_ALONE = 0.65  # the share of steps that move only the noise
LEAP_SIZES = 0.1, 1.1  # in sds of the normal approximation at the mode
# A trajectory takes fewer leaps where each is costly: about this many columns in all.
FEWEST_LEAPS, MOST_LEAPS, LEAP_COLUMNS = 4, 12, 2400
LEAST_INFORMATION = 0.1  # about a log scale, so that proposals stay finite where a prior is flat


class Row(NamedTuple):
    """The prior and the data of one regression.

    Attributes
    ----------
    mean, sd : ndarray, shape (column,)
    factors : callable
        Maps the log scales to the logarithms of what multiplies `sd`, with their Jacobian.
    prior : ScalePrior
        Of the log scales. If `power` is not 0, the last one sets the noise.
    gain, power : float
        A residual r costs (p r)^2 / 2, where p = gain * (the last scale)^power.
    features, targets : ndarray, shapes (column, column) and (column,)
        The data's triangular factor, and the responses less what the prior's mean predicts.
    unexplained : float
        The norm of the part of the responses that no weights can fit.
    n_rows : int
    temper : float
        The weight of the likelihood.
    """

    mean: np.ndarray
    sd: np.ndarray
    factors: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    prior: ScalePrior
    gain: float
    power: float
    features: np.ndarray
    targets: np.ndarray
    unexplained: float
    n_rows: int
    temper: float


class Fit:
    """A row's posterior at given log scales."""

    def __init__(self, row: Row, logs: np.ndarray) -> None:
        self.row, self.logs = row, logs
        size = len(row.mean)
        factors, self._jacobian = row.factors(logs[:-1] if row.power else logs)
        self._sd = row.sd * np.exp(factors)
        self._sharpness = row.power * logs[-1] if row.power else 0.0
        p = row.gain * math.exp(self._sharpness)
        top, data = np.eye(size + 1, order="F"), np.empty((size, size + 1), order="F")
        top[-1, -1], data[:, -1] = p * row.unexplained, p * row.targets
        np.multiply(row.features, p * self._sd, out=data[:, :-1])
        factor = lapack.dtpqrt(size, min(size, 16), top, data, True, True)[0]
        # In units of the prior's sds, the weights w make (triangle w - pull) standard normal.
        self._triangle, self._pull = np.asfortranarray(factor[:-1, :-1]), factor[:-1, -1].copy()
        self._diagonal, self._misfit = self._triangle.diagonal(), factor[-1, -1] ** 2

    def weights(self, numbers: np.ndarray) -> np.ndarray:
        """Turn standard normal `numbers` into weights."""
        # Multiplying by the triangle's inverse instead would lose the fit in rounding.
        right = self._pull + numbers * np.sign(self._diagonal)
        return self.row.mean + self._sd * lapack.dtrtrs(self._triangle, right)[0]

    @cached_property
    def density(self) -> float:
        """The scales' log marginal density, up to a constant."""
        evidence = -self._misfit / 2 - np.log(np.abs(self._diagonal)).sum()
        return self._prior[0] + evidence + self.row.temper * self.row.n_rows * self._sharpness

    @cached_property
    def slope(self) -> np.ndarray:
        """The gradient of `density`."""
        row, slope, n = self.row, self._prior[1].copy(), self._jacobian.shape[1]
        shares = 1 - np.einsum("ij,ij->i", self._root, self._root)
        pulls = lapack.dtrtrs(self._triangle, self._pull)[0] ** 2 - shares
        slope[:n] += pulls @ self._jacobian
        if row.power:
            slope[n] += row.power * (row.temper * row.n_rows - self._misfit + pulls.sum())
        return slope

    @cached_property
    def newton(self) -> tuple[np.ndarray, np.ndarray]:
        """Fisher scoring's step, and the upper Cholesky factor of the information."""
        row, jacobian, size, slope = self.row, self._jacobian, len(self._sd), self.slope
        learned = np.eye(size) - self._root @ self._root.T
        shares, overlaps, n = learned.diagonal(), learned**2, jacobian.shape[1]
        information = np.diag(np.maximum(self._prior[2], LEAST_INFORMATION))
        information[:n, :n] += 2 * jacobian.T @ overlaps @ jacobian
        if row.power:
            count = row.temper * row.n_rows
            cross = 2 * row.power * (overlaps.sum(axis=1) - shares) @ jacobian
            information[n, :n] = information[:n, n] = cross
            free = max(count, min(row.n_rows, size)) - 2 * shares.sum() + overlaps.sum()
            # Exact responses leave the noise to its prior, whose curvature then is all there is.
            information[n, n] = max(information[n, n], 2 * row.power**2 * free + LEAST_INFORMATION)
        # Against the end of a bounded prior the density is exponential, with mean 1 / slope.
        gap = np.where(slope > 0, row.prior.high, row.prior.low) - self.logs
        pressed = gap * slope < 3
        information += np.diag(pressed * slope**2 + 12 / (row.prior.high - row.prior.low) ** 2)
        slope = np.where(pressed, slope * (gap * slope - 1), slope)
        upper = lapack.dpotrf(information)[0]
        return lapack.dpotrs(upper, slope)[0], upper

    @property
    def shortfall(self) -> float:
        """About twice the log-density that the scales' mode has over this point."""
        step, upper = self.newton
        return float(np.sum((upper @ step) ** 2))

    def climb(self) -> Fit:
        """Return the fit at the scales' nearest mode, or close to it."""
        fit, prior, damping = self, self.row.prior, 1.0
        to_sds = np.append(np.ones_like(self.logs[1:]), -self.row.power or 1.0)
        for _ in range(MAX_CLIMB if len(self.logs) else 0):
            if fit.shortfall < 1 or damping < 0.01:
                break
            step = fit.newton[0]
            if damping == 1:
                # For a lone sd, this bends Fisher's step into the exact one.
                bent = np.log(np.maximum(1 + 2 * step * to_sds, 1e-9)) / 2
                step = bent.clip(-MAX_STRIDE, MAX_STRIDE) / to_sds
            else:
                step = step * min(2 * damping, 2 * damping * MAX_STRIDE / np.abs(step).max())
            tried = Fit(self.row, (fit.logs + step).clip(prior.low, prior.high))
            better = tried.density > fit.density
            fit, damping = (tried, min(2 * damping, 1.0)) if better else (fit, damping / 2)
        return fit

    def step(self, rng: np.random.Generator) -> Fit:
        """Move the scales by one Metropolis step, which is reversible for their marginal."""
        size, prior = len(self.logs), self.row.prior
        if not size:
            return self
        # A share of 1 proposes from a normal approximation, and a small one is a Langevin step.
        # The noise is the best known and matters most, so it often takes a full step alone.
        alone = bool(self.row.power) and rng.random() < NOISE_ALONE
        share = 1.0 if alone and size > 1 else min(4 * rng.random() ** 2 / size, 1.0)
        moved = slice(size - 1 if alone else 0, size)
        (centre, upper), logs = self.proposal(share, alone), self.logs.copy()
        numbers = rng.standard_normal(len(centre))
        logs[moved] = centre + lapack.dtrtrs(upper, numbers)[0]
        if not ((prior.low <= logs) & (logs <= prior.high)).all():
            return self
        tried = Fit(self.row, logs)
        centre, other = tried.proposal(share, alone)
        back = other @ (self.logs[moved] - centre)
        volume = np.log(other.diagonal() / upper.diagonal()).sum()
        ratio = tried.density - self.density + volume + (numbers @ numbers - back @ back) / 2
        return tried if ratio + rng.standard_exponential() > 0 else self

    def glide(self, mode: Fit, rng: np.random.Generator) -> Fit:
        """Move the scales by Hamiltonian Monte Carlo, with the information at `mode` as mass."""
        upper, prior, tried = mode.newton[1], self.row.prior, self
        size, momentum = rng.uniform(*LEAP_SIZES), rng.standard_normal(len(self.logs))
        before = self.density - momentum @ momentum / 2
        for _ in range(min(max(LEAP_COLUMNS // len(self._sd), FEWEST_LEAPS), MOST_LEAPS)):
            momentum = momentum + size / 2 * lapack.dtrtrs(upper, tried.slope, trans=1)[0]
            logs = tried.logs + size * lapack.dtrtrs(upper, momentum)[0]
            if not ((prior.low <= logs) & (logs <= prior.high)).all():
                return self
            tried = Fit(self.row, logs)
            momentum = momentum + size / 2 * lapack.dtrtrs(upper, tried.slope, trans=1)[0]
        ratio = tried.density - momentum @ momentum / 2 - before
        return tried if ratio + rng.standard_exponential() > 0 else self

    def proposal(self, share: float, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return a normal proposal's mean, and the upper Cholesky factor of its precision."""
        (step, upper), logs = self.newton, self.logs
        if alone:
            information = upper[:, -1:].T @ upper
            step, upper = information @ step / information[0, -1], np.sqrt(information[:, -1:])
            logs = logs[-1:]
        centre = logs + (share * step).clip(-MAX_STRIDE, MAX_STRIDE)
        return centre, upper / math.sqrt(share * (2 - share))

    @cached_property
    def _root(self) -> np.ndarray:
        return lapack.dtrtri(self._triangle)[0]

    @cached_property
    def _prior(self) -> tuple[float, np.ndarray, np.ndarray]:
        return self.row.prior(self.logs)


def find_mode(row: Row) -> Fit:
    """Return the fit at the mode of the scales.

    A weight far beyond its prior sd leaves a second mode, where all that it does is called noise.
    Starting from sds that are wide enough for the data keeps the search clear of it.
    """
    prior = row.prior
    fit = Fit(row, prior.centre)
    if row.n_rows:
        signal = math.hypot(np.linalg.norm(row.targets), row.unexplained)
        reach = np.linalg.norm(row.features * row.sd, axis=0)
        needed = np.log(np.maximum(signal / np.where(reach > 0, reach, np.inf), 1.0))
        member = row.factors(prior.centre[:-1] if row.power else prior.centre)[1] > 0.5
        logs = prior.centre.copy()
        for k, columns in enumerate(member.T):
            logs[k] += np.median(needed[columns]) if columns.any() else 0.0
        if row.power and signal * row.gain > 0:
            logs[-1] = math.log(10 * math.sqrt(row.n_rows) / (signal * row.gain)) / row.power
        fit = Fit(row, logs.clip(prior.low, prior.high))
    fit = fit.climb()
    # Where rounding has stopped the climb short, the noise at least must fit the weights.
    for _ in range(MAX_CLIMB if row.power and fit.shortfall > 10 else 0):
        [level], [[root]] = fit.proposal(1.0, True)
        if abs(level - fit.logs[-1]) * root < 1:
            break
        fit = Fit(row, np.append(fit.logs[:-1], level).clip(prior.low, prior.high))
    return fit
