"""A few of nutpie's NUTS transitions, from a given point and with given tuning."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import nutpie.compiled_pyfunc
import pyarrow as pa

Gradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "acceptance_rate": "mean_tree_accept",
    "step_size": "step_size",
}


class Tuning(NamedTuple):
    """What a transition needs besides the density.

    Attributes
    ----------
    root : ndarray, shape (n, n) or (n,)
        A square root of the inverse mass matrix, or its diagonal. NUTS moves in the *whitened*
        coordinates z, where position = start + root @ z.
    """

    root: np.ndarray
    step_size: float
    max_depth: int


class Path(NamedTuple):
    """The ends of successive transitions, one in each row.

    Attributes
    ----------
    positions : ndarray
    whitened, slopes : ndarray
        The same in whitened coordinates, and the log-density's gradients in them.
    stats : dict of str to list
        Under PyMC's names.
    """

    positions: np.ndarray
    whitened: np.ndarray
    slopes: np.ndarray
    stats: dict[str, list]


def advance(gradient: Gradient, start: np.ndarray, tuning: Tuning, count: int, seed: int) -> Path:
    """Make `count` transitions. Nothing adapts, so each is reversible for the density."""
    root, size = tuning.root, len(start)
    apply, transposed = (root.dot, root.T.dot) if root.ndim == 2 else (root.__mul__, root.__mul__)
    # nutpie takes no mass matrix, but sets one from the first gradient that it is given. That would
    # tie it to the start and bias the chain, so the first answer is one that gives the identity.
    opening = [(0.0, np.ones(size))]

    @np.errstate(all="ignore")  # nutpie reports an overflow as a divergence
    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        if opening:
            return opening.pop()
        try:
            logp, slope = gradient(start + apply(z))
        except (ArithmeticError, np.linalg.LinAlgError):
            return -np.inf, np.zeros(size)  # far out on a diverging trajectory
        # nutpie refuses to start where any part of the gradient is exactly 0.
        return float(logp), transposed(slope) + 1e-300

    model = nutpie.compiled_pyfunc.from_pyfunc(
        ndim=size,
        make_logp_fn=lambda: whitened,
        make_expand_fn=lambda *_: lambda z: {"z": z.copy()},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["z"],
        make_initial_point_fn=lambda _: np.zeros(size),
    )
    running = nutpie.sample(
        model,
        tune=1,  # the least that it allows, and too few to change the mass matrix
        draws=count - 1,
        chains=1,
        cores=1,
        seed=seed,
        step_size_adapt_method=repr(tuning.step_size),
        maxdepth=tuning.max_depth,
        store_gradient=True,
        return_raw_trace=True,
        progress_bar=False,
        blocking=False,  # a blocking call swallows Ctrl-C
    )
    try:
        [draws], [stats] = running.wait().get_arrow_trace()
    except KeyboardInterrupt:
        running.cancel()
        raise
    z, slopes = (
        pa.array(column).flatten().to_numpy().reshape(count, size)
        for column in (draws["z"], stats["gradient"])
    )
    positions = start + (z @ root.T if root.ndim == 2 else z * root)
    return Path(
        positions, z, slopes, {ours: stats[its].to_pylist() for ours, its in _STATS.items()}
    )
