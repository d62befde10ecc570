"""The policy that `ask` returns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.mdp.plan import Plan, TablePlan

Probe = Callable[[Any], tuple[np.ndarray, np.ndarray]]
"""Maps the code of a state to some action codes and their probabilities."""


class Policy:
    """A drawn model's optimal policy, pi_M, perhaps with another action at one step.

    ``policy(step, state)`` gives the action, in the environment's own values. Steps count from 0.
    The same step and state always give the same action. With no horizon the step is ignored,
    except to place a probe.

    It takes only actions that the class allows. Where a mask has since ruled out the planned one,
    it takes the first that is left.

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

    Examples
    --------
    >>> import mops_ppl as mops
    >>> bandit = mops.Finite(np.ones((1, 1, 3, 1)), [[[1, 2, 3]]], 1, allowed={0: [0, 1]})
    >>> policy = mops.MOPS(bandit).ask(0)
    >>> policy(0, 0), policy.value
    (1, 2.0)
    >>> policy.table().tolist()
    [[1]]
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
        self.probe_step, self._uniform = probe_step, uniform
        self.probe = probe
        if probe is not None and model_class.allowed is not None:
            self.probe = partial(self._allowed_part, probe)

    def __call__(self, step: int, state: Any) -> Any:
        model_class, horizon = self.model_class, self.model_class.horizon
        if horizon is not None and step not in range(horizon):
            raise ValueError(
                f"step must be from 0 to {horizon - 1}, one below the horizon: {step}."
            )
        code = self.action(int(step), model_class.states.encode(state))
        return model_class.actions.decode(code)

    def action(self, step: int, state: Any) -> Any:
        """Return the code of the action for the code of a state."""
        if self.probe is None or step != self.probe_step:
            return self.planned(step, state)
        actions, probabilities = self.probe(state)
        totals = np.cumsum(probabilities)
        return actions[np.searchsorted(totals, self._uniform * totals[-1], side="right")]

    def planned(self, step: int, state: Any) -> Any:
        """Return `action` without the probe."""
        model_class = self.model_class
        action = self.plan.action(step if model_class.horizon else 0, state)
        if model_class.allowed is None or model_class.allowed.item(state, action):
            return action
        return model_class.first_action(state)

    def table(self, n_steps: int | None = None) -> np.ndarray:
        """Return the position of each planned action, for finite states and actions.

        Parameters
        ----------
        n_steps : int, optional
            Keep only the first steps.

        Returns
        -------
        ndarray of int32, shape (step, state)
        """
        allowed, n_steps = self.model_class.allowed, n_steps or self.model_class.n_steps
        states = np.arange(len(allowed))
        if not isinstance(self.plan, TablePlan):
            listed = [[self.planned(h, s) for s in states.tolist()] for h in range(n_steps)]
            return np.array(listed, np.int32)
        actions = np.ascontiguousarray(self.plan.actions[:n_steps], np.int32)
        if allowed.all():
            return actions
        return np.where(allowed[states, actions], actions, allowed.argmax(axis=1).astype(np.int32))

    def _allowed_part(self, probe: Probe, state: int) -> tuple[np.ndarray, np.ndarray]:
        """Condition a probe on the allowed actions, or follow the plan if it has none."""
        actions, chances = map(np.asarray, probe(state))
        kept = self.model_class.allowed[state, actions] & (chances > 0)
        if not kept.any():
            return np.array([self.planned(self.probe_step or 0, state)]), np.ones(1)
        return actions[kept], chances[kept] / chances[kept].sum()

    def __repr__(self) -> str:
        return f"Policy(value={self.value:.4g}, probe_step={self.probe_step})"
