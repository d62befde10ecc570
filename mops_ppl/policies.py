"""The policy that `ask` returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.planning.plan import Plan

Probe = Callable[[Any], tuple[np.ndarray, np.ndarray]]
"""Maps the code of a state to some action codes and their probabilities."""


class Policy:
    """A drawn model's optimal policy, pi_M, perhaps with another action at one step.

    ``policy(step, state)`` gives the action, in the environment's own values. Steps count from 0.
    The same step and state always give the same action.

    Parameters
    ----------
    model_class : ModelClass
    plan : Plan
    probe_step : int, optional
    probe : callable, optional
        The law of the action at `probe_step`. Without it, the plan is followed there too.
    uniform : float
        The random number in [0, 1) that picks from `probe`.

    Attributes
    ----------
    value : float
        V_M(context) of the drawn model.
    probe_step : int or None
        The paper's h_t, where one is drawn.
    """

    def __init__(
        self,
        model_class: ModelClass,
        plan: Plan,
        probe_step: int | None = None,
        probe: Probe | None = None,
        uniform: float = 0.0,
    ) -> None:
        self.model_class, self.plan, self.value = model_class, plan, float(plan.value)
        self.probe_step, self.probe, self._uniform = probe_step, probe, uniform

    def __call__(self, step: int, state: Any) -> Any:
        model_class = self.model_class
        if step not in range(model_class.horizon):
            raise ValueError(
                f"step must be from 0 to {model_class.horizon - 1}, one below the horizon: {step}."
            )
        code = self.action(int(step), model_class.states.encode(state))
        return model_class.actions.decode(code)

    def action(self, step: int, state: Any) -> Any:
        """Return the code of the action for the code of a state."""
        if self.probe is None or step != self.probe_step:
            return self.plan.action(step, state)
        actions, probabilities = self.probe(state)
        totals = np.cumsum(probabilities)
        return actions[np.searchsorted(totals, self._uniform * totals[-1], side="right")]

    def __repr__(self) -> str:
        return f"Policy(value={self.value:.4g}, probe_step={self.probe_step})"
