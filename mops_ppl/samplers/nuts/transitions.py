"""A few of nutpie's NUTS transitions, from a given point and with given tuning."""

from typing import Any, NamedTuple

import numpy as np

from mops_ppl.samplers.nuts import callbacks

_UNUSED = ("dims", "shared_var_keys", "logp_func", "expand_func", "_shapes", "_coords")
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


class Transitions:
    """NUTS on one density.

    Parameters
    ----------
    compiled : numba function
        Maps a position, and further C-ordered arrays that stay fixed during a transition, to the
        log-density as a 0-d array and its gradient.
    """

    def __init__(self, compiled: Any) -> None:
        self._compiled, self._address = compiled, 0
        self._callback: Any = None

    def advance(
        self, start: np.ndarray, fixed: list[np.ndarray], tuning: Tuning, count: int, seed: int
    ) -> Path:
        """Make `count` transitions. Nothing adapts, so each is reversible for the density."""
        import nutpie.compile_pymc  # here, so that a run without NUTS starts sooner

        root, size = tuning.root, len(start)
        header = np.ones(2, np.intp)
        arrays = header, start.copy(), np.ascontiguousarray(root.reshape(-1, size)), *fixed
        if self._callback is None:
            self._callback, self._address = callbacks.whitened_logp(self._compiled, arrays)
        header[1] = self._address
        model = nutpie.compile_pymc.CompiledPyMCModel(
            compiled_logp_func=self._callback,
            compiled_expand_func=callbacks.copy_position(),
            initial_point_func=lambda _: np.zeros(size),
            user_data=callbacks.pack(arrays),
            shared_data=dict(enumerate(arrays)),  # which keeps them alive
            shape_info=(["z"], None, [(size,)]),
            n_expanded=size,
            _n_dim=size,
            **dict.fromkeys(_UNUSED),
        )
        running = nutpie.sample(
            model,
            tune=1,  # the least that it allows, and too few to change the mass matrix
            draws=count - 1,
            chains=1,
            cores=1,
            seed=seed,
            step_size_adapt_method=repr(float(tuning.step_size)),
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
        z, slopes = (np.array(rows.to_pylist()) for rows in (draws["z"], stats["gradient"]))
        positions = start + (z @ root.T if root.ndim == 2 else z * root)
        return Path(positions, z, slopes, {k: stats[its].to_pylist() for k, its in _STATS.items()})
