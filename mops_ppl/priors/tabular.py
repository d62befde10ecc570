"""The default prior of `Tabular`. Copy a function and edit it, and the sampler stays as fast."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def transitions(model_class: Any, name: str = "P") -> Any:
    """Add `P` to the model in context, with a hierarchy that learns how states lead to others.

    The actions of a state share a distribution over next states. `P_spread` is large when a state
    has many successors, `P_stay` and `P_end` when staying and ending are common among them, and
    `P_concentration` when the actions are alike. It is small when moves are nearly certain.

    Where the class states which moves are possible, the rows are independent instead.

    Parameters
    ----------
    model_class : Tabular
    name : str
        Another name, for a table that is one level of a larger hierarchy.

    Returns
    -------
    TensorVariable

    Examples
    --------
    >>> import mops_ppl as mops
    >>> river = mops.Tabular(6, 2, horizon=20)
    >>> with pm.Model(coords=river.coords) as prior:
    ...     P = mops.priors.transitions(river)
    >>> [variable.name for variable in prior.free_RVs]
    ['P_spread', 'P_stay', 'P_shared', 'P_concentration', 'P']
    """
    dims, shape = model_class.dims["P"], model_class.shapes["P"]
    if model_class.possible is not None:
        return pm.Dirichlet(
            name, pm.LogNormal("P_concentration", 0, 1.5) * pt.ones(shape), dims=dims
        )
    n_states, _, n_columns = shape[-3:]
    usual = pm.LogNormal("P_spread", 2, 2.5) / n_columns
    usual += pm.LogNormal("P_stay", -1.5, 1.5) * pt.eye(n_states, n_columns)
    if model_class.terminates:
        usual += pm.LogNormal("P_end", -1.5, 1.5) * (np.arange(n_columns) == n_states)
    # With a shape beside its dims, PyMC builds a variable several times faster.
    sites = {"dims": (*dims[:-2], dims[-1]), "shape": (*shape[:-2], n_columns)}
    shared = pm.Dirichlet("P_shared", usual, **sites)
    concentration = pm.LogNormal("P_concentration", 0.5, 2.5)
    return pm.Dirichlet(name, concentration * shared[..., None, :], dims=dims, shape=shape)


def mean_rewards(model_class: Any) -> Any:
    """Add `R_standard` to the model in context: mean rewards, in standardised units.

    The lowest reward is -0.5 in these units and the highest 0.5. Each pair is either near its
    state's level, `R_level`, or anywhere, and `R_weights` holds the chances of the two. `R_spread`
    is how far the actions of a state differ, and `R_state_spread` how far states do. The other
    pairs are normal around `R_outlier_centre`, with the sd `R_outlier_spread`. The posterior's
    reward term turns `R_standard` into `R`.

    Parameters
    ----------
    model_class : Tabular

    Returns
    -------
    TensorVariable

    Examples
    --------
    >>> import mops_ppl as mops
    >>> river = mops.Tabular(6, 2, horizon=20)
    >>> with pm.Model(coords=river.coords) as prior:
    ...     rewards = mops.priors.mean_rewards(river)
    >>> mops.MOPS(river, prior).sampler.name
    'conjugate'
    """
    dims, shape = model_class.pair_dims, model_class.pair_shape
    centre, between = pm.Uniform("R_centre", -0.6, 0.6), pm.Beta("R_state_spread", 1, 5)
    level = pm.Normal("R_level", centre, between, dims=dims[:-1], shape=shape[:-1])
    near = pm.Normal.dist(level[..., None], pm.Beta("R_spread", 1, 5))
    middle, spread = pm.Normal("R_outlier_centre", 0, 0.15), pm.Beta("R_outlier_spread", 5, 9)
    anywhere = pm.Normal.dist(middle, spread)
    pm.modelcontext(None).add_coord("R_part", ["near", "anywhere"])
    weights = pm.Dirichlet("R_weights", np.array([2.0, 1.0]), dims="R_part", shape=2)
    return pm.Mixture("R_standard", weights, [near, anywhere], dims=dims, shape=shape)
