"""What a class does with its allowed actions, possible moves and terminal states."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes import structure
from mops_ppl.classes.structure import Allowed, Possible, Terminal
from mops_ppl.history import Episodes
from mops_ppl.mdp import Support
from mops_ppl.spaces import Labels, Space, check_size


class Contradiction(ValueError):
    """A row of data that a class's stated structure rules out.

    Attributes
    ----------
    row : int
    reason : str
    """

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row, self.reason = row, reason

    def __str__(self) -> str:
        return f"Row {self.row}: {self.reason}"


class StatedStructure:
    """The part of `ModelClass` that follows from `allowed=`, `possible=` and `terminal=`."""

    states: Space
    actions: Space
    horizon: Any
    terminates: bool
    may_end_early: bool
    allowed: Any
    terminal: Any
    possible: Support | None
    _stated: dict[str, Any]

    def _read_structure(
        self,
        states: Labels,
        actions: Labels,
        allowed: Allowed,
        possible: Possible,
        terminal: Terminal,
    ) -> None:
        check_size(states.n * actions.n // 8, "The table of allowed actions")
        given = structure.read_allowed(allowed, states, actions)
        final = structure.read_terminal(terminal, states) | ~given.any(axis=1)
        if final.all():
            raise ValueError("Every state is terminal or has no allowed action.")
        mask = given & ~final[:, None]
        support = structure.read_possible(possible, states, actions, mask, self.terminates)
        vars(self).update(allowed=mask, terminal=final, possible=support)
        if not given.all():
            self._stated["allowed"] = given
        if self.terminal.any():
            self._stated["terminal"], self.may_end_early = self.terminal, True
        if self.possible is not None:
            self._stated["possible"] = structure.entries_of(self.possible, actions.n)

    def copy(self) -> Self:
        """Return the same class with an `allowed` of its own, for `restrict` to narrow."""
        clone = copy.copy(self)
        vars(clone)["allowed"] = copy.copy(self.allowed)
        return clone

    def restrict(self, state: int, mask: ArrayLike) -> bool:
        """Forbid, in place, the actions that a mask leaves out in the state with this code.

        Returns
        -------
        bool
            Whether that changed `allowed`. `arguments` stays as it was.
        """
        if self.allowed is None:
            raise ValueError("An action mask needs finitely many states and actions.")
        row = self.allowed[state]
        keep = structure.flags(mask, [row.shape], f"An action mask must be {len(row)} booleans")
        changed = bool((row > keep).any())
        row &= keep
        return changed

    def first_action(self, state: int) -> int:
        """Return the first allowed action, or where there is none, the first that was stated."""
        stated = self._stated["allowed"]
        row = self.allowed[state]
        return int((row if row.any() or stated is None else stated[state]).argmax())

    def outcomes(self, episodes: Episodes) -> np.ndarray:
        """Return the column that each row led to: its next state, or `n_states` for the end.

        Arrival in a terminal state keeps that state.
        """
        return self._columns(episodes.next_state, episodes.terminated)

    def _columns(self, next_state: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        ended = terminated & self.terminates
        if self.terminal is not None:
            ended &= ~self.terminal[next_state]
        return np.where(ended, self.states.n, next_state)  # type: ignore[union-attr]

    def check_transitions(
        self,
        step: np.ndarray,
        state: np.ndarray,
        action: np.ndarray,
        next_state: np.ndarray,
        terminated: np.ndarray,
    ) -> None:
        """Raise `Contradiction` for the first row that the stated structure rules out.

        The arguments are arrays of codes, with one entry per row.
        """
        if self.allowed is None or not (
            self.possible
            or self._stated["terminal"] is not None
            or not self.allowed[state, action].all()
        ):
            return
        forbidden = ~self.allowed[state, action]
        impossible = unexplained = np.zeros_like(forbidden)
        column = self._columns(next_state, terminated)
        if self.possible is not None:
            impossible = self.possible.find(state * self.allowed.shape[1] + action, column) < 0
        if self._stated["terminal"] is not None and not self.terminates:
            early = step + 1 < (self.horizon or math.inf)
            unexplained = terminated & early & ~self.terminal[next_state]
        if not (wrong := forbidden | impossible | unexplained).any():
            return
        row = int(wrong.argmax())
        here, there = (self.states.decode(codes[row]) for codes in (state, next_state))
        taken = self.actions.decode(action[row])
        if self.terminal[state[row]]:
            reason = f"state {here!r} is terminal, so no step can start from it."
        elif forbidden[row]:
            reason = f"action {taken!r} is not allowed in state {here!r}."
        elif impossible[row]:
            outcome = "the end" if column[row] == len(self.terminal) else f"next_state {there!r}"
            reason = f"{outcome} is not possible from state {here!r} with action {taken!r}."
        else:
            reason = (
                f"the episode is terminated in state {there!r}, which is not terminal. Add it to "
                "terminal=, or give terminates=True."
            )
        raise Contradiction(row, reason)
