"""A contract suite for authors of model classes."""

from collections.abc import Callable, Iterable
from typing import Any

import pymc as pm

from mops_ppl.classes.base import ModelClass
from mops_ppl.testing.density import check_gradient, check_terms
from mops_ppl.testing.normalisation import check_normalisation
from mops_ppl.testing.planner import check_planner
from mops_ppl.testing.recovery import check_recovery
from mops_ppl.testing.shapes import check_shapes
from mops_ppl.testing.trial import Broken, Trial

__all__ = ["CHECKS", "check_model_class"]

# Each check relies on what those before it have shown.
CHECKS: dict[str, Callable[[Trial], str]] = {
    "shapes": check_shapes,
    "normalisation": check_normalisation,
    "terms": check_terms,
    "gradient": check_gradient,
    "planner": check_planner,
    "recovery": check_recovery,
}


def check_model_class(
    model_class: ModelClass,
    prior: pm.Model | None = None,
    *,
    checks: Iterable[str] = tuple(CHECKS),
    contexts: Iterable[Any] | None = None,
    tolerance: float = 0.2,
    transitions: int | None = None,
    sampler: str | None = None,
    seed: int = 0,
) -> dict[str, str]:
    """Check that a class's methods describe one and the same model, on draws from its prior.

    Give it a small instance. Graphs are evaluated without being compiled.

    Parameters
    ----------
    model_class : ModelClass
    prior : pm.Model, optional
        As for `MOPS`. It must be possible to draw from it.
    checks : iterable of str
        Some of "shapes", "normalisation", "terms", "gradient", "planner" and "recovery".
    contexts : iterable, optional
        Contexts to plan for. By default a few random ones.
    tolerance : float
        The relative error allowed in the value and its gradient, if the class declares an
        `approximation`. An exact planner gets none beyond rounding and Monte Carlo error.
    transitions : int, optional
        How many "recovery" learns from. By default it grows with the number of parameters.
    sampler : {None, "auto", "enumerate", "conjugate", "nuts"}, optional
        The sampler for "recovery". By default it is the one that `MOPS` would choose, except that
        a search for the posterior's mode stands in for NUTS, which takes a minute to compile.
    seed : int

    Returns
    -------
    dict of str to str
        What each check measured.

    Raises
    ------
    AssertionError
        At the first check that fails, saying what disagreed.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> check_model_class(mops.Finite([[[[1]]]], [[[0.5]]], horizon=2), checks="planner")
    {'planner': 'the plans match terms() and backward induction'}
    """
    if not isinstance(model_class, ModelClass):
        raise TypeError(f"model_class must be an instance of a ModelClass, not {model_class!r}.")
    wanted = {checks} if isinstance(checks, str) else set(checks)
    if not wanted or not wanted <= set(CHECKS):
        raise ValueError(f"checks must be some of {list(CHECKS)}, not {sorted(wanted)}.")
    trial = Trial(model_class, prior, contexts, tolerance, transitions, sampler, seed)
    kind, findings = type(model_class).__name__, {}
    for name in filter(wanted.__contains__, CHECKS):
        trial.rng = trial.stream(name)
        try:
            findings[name] = CHECKS[name](trial)
        except Broken as fault:
            raise AssertionError(f"{kind} fails the {name} check. {fault}") from fault.__cause__
        except Exception as error:
            error.add_note(f"Raised during the {name} check of {kind}.")
            raise
    return findings
