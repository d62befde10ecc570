"""What a generator has to work with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.mdp.plan import Plan
from mops_ppl.policies import Policy, Probe
from mops_ppl.samplers import Draw


class Round:
    """One call of `ask`.

    Attributes
    ----------
    model_class : ModelClass
    context
        The code of the context.
    rng : numpy.random.Generator
        The agent's stream. Use no other, or runs will not repeat.
    probe_step : int or None
        h_t, once it has been drawn.

    Examples
    --------
    A generator that follows the more hopeful of two draws:

    >>> import mops_ppl as mops
    >>> def bold(turn):
    ...     return turn.policy(max(turn.draw(), turn.draw(), key=lambda plan: plan.value))
    >>> mops.MOPS(mops.Finite([[[[1]]]], [[[0.5]]], 2), generator=bold).ask(0).value
    1.0

    One that takes action 0 at a random step, unless that is the first:

    >>> def restless(turn):
    ...     probe = (lambda state: ([0], [1.0])) if turn.draw_probe_step() else None
    ...     return turn.policy(turn.redraw(), probe)
    >>> mops.MOPS(mops.Finite([[[[1]]]], [[[0.5]]], 2), generator=restless).ask(0).probe_step < 2
    True
    """

    def __init__(
        self,
        model_class: ModelClass,
        context: Any,
        rng: np.random.Generator,
        draw: Callable[[int], Draw],
    ) -> None:
        self.model_class, self.context, self.rng = model_class, context, rng
        self.probe_step: int | None = None
        self._draw, self._drawn = draw, 0

    def draw(self) -> Plan:
        """Draw a model and plan in it. Each call uses its own chain, so draws are independent.

        Returns
        -------
        Plan
            With `value` and ``action(step, state)``, which takes and gives codes.
        """
        self._drawn += 1
        return self._draw(self._drawn - 1).plan(self.context)

    def redraw(self) -> Plan:
        """Draw again from the latest chain, which is cheaper than `draw` but less independent.

        Returns
        -------
        Plan
        """
        return self._draw(max(self._drawn, 1) - 1).plan(self.context)

    def draw_probe_step(self) -> int:
        """Draw h_t once per round: uniformly, or with no horizon in proportion to its discount.

        Returns
        -------
        int
        """
        if self.probe_step is None:
            horizon, leaving = self.model_class.horizon, 1 - self.model_class.discount
            drawn = self.rng.integers(horizon) if horizon else self.rng.geometric(leaving) - 1
            self.probe_step = int(drawn)
        return self.probe_step

    def policy(self, plan: Plan, probe: Probe | None = None) -> Policy:
        """Follow `plan`, except that the action at h_t comes from `probe` if there is one.

        Parameters
        ----------
        plan : Plan
        probe : callable, optional
            Maps the code of a state to some action codes and their probabilities.

        Returns
        -------
        Policy
        """
        if probe is None:
            return Policy(self.model_class, plan, self.probe_step)
        return Policy(self.model_class, plan, self.draw_probe_step(), probe, self.rng.random())
