"""Three standard tests of exploration, as tables."""

from numbers import Integral

import numpy as np

from .table import Row, TableEnv


class RiverSwim(TableEnv):
    """Six states in a row, with a current that runs towards the start at state 0.

    Action 0 drifts left for certain, and pays 0.005 at state 0. Action 1 swims right, mostly
    without progress, and pays 1 at state 5. V* is 3.3973 at the usual horizon of 20.

    Examples
    --------
    >>> import gymnasium as gym
    >>> env = gym.make("mops_ppl/RiverSwim-v0")
    >>> int(env.observation_space.n), int(env.action_space.n)
    (6, 2)
    """

    def __init__(self) -> None:
        last = 5

        def left(state: int) -> Row:
            return [(1.0, max(state - 1, 0), 0.005 if state == 0 else 0.0, False)]

        def right(state: int) -> Row:
            if state == 0:
                moves = {0: 0.4, 1: 0.6}
            elif state == last:
                moves = {-1: 0.4, 0: 0.6}
            else:
                moves = {-1: 0.05, 0: 0.6, 1: 0.35}
            return [(p, state + move, float(state == last), False) for move, p in moves.items()]

        super().__init__([[left(state), right(state)] for state in range(last + 1)])


class DeepSea(TableEnv):
    """The deterministic Deep Sea of bsuite (Osband et al., 2020).

    The diver starts at the top left of a square, sinks one row a step and moves left or right.
    Each move right costs ``0.01 / size``, and a move right in the last column pays 1, so one of
    the ``2 ** size`` paths earns V* = 0.99 and no other earns more than 0. The state is
    ``row * size + column``; the episode ends on the sea bed, state ``size ** 2``.

    Parameters
    ----------
    size : int
        The side of the square.
    mapping_seed : int
        Decides, cell by cell, which of the two actions means "right".

    Attributes
    ----------
    horizon : int
        The length of every episode, equal to `size`.

    Examples
    --------
    >>> import gymnasium as gym
    >>> env = gym.make("mops_ppl/DeepSea-v0", size=4)
    >>> int(env.observation_space.n), int(env.action_space.n)
    (17, 2)
    """

    def __init__(self, size: int = 10, mapping_seed: int = 0) -> None:
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"DeepSea's size is {size!r}; give a whole number of 1 or more.")
        self.horizon = size = int(size)
        bed, cost = size**2, 0.01 / size
        # RandomState's stream is frozen, so a seed names the same problem under every NumPy.
        rightward = np.random.RandomState(mapping_seed).binomial(1, 0.5, bed).tolist()

        def dive(state: int, action: int) -> Row:
            if state == bed:
                return [(1.0, bed, 0.0, True)]
            row, column = divmod(state, size)
            if action == rightward[state]:
                column, reward = min(column + 1, size - 1), (column == size - 1) - cost
            else:
                column, reward = max(column - 1, 0), 0.0
            to = min((row + 1) * size + column, bed)
            return [(1.0, to, reward, to == bed)]

        table = [[dive(state, 0), dive(state, 1)] for state in range(bed + 1)]
        super().__init__(table, reward_range=(-cost, 1 - cost))


class Gridworld(TableEnv):
    """The 10 x 10 room of Tiapkin et al. (2022).

    The state is ``row * 10 + column``, and actions 0 to 3 move left, right, down and up. Play
    starts at state 0, and any action at state 99 pays 1. A move succeeds with probability 0.8
    and else goes to one of the other neighbours. A move into the boundary stays put. V* is
    26.1353 at the usual horizon of 50.

    Examples
    --------
    >>> import gymnasium as gym
    >>> env = gym.make("mops_ppl/Gridworld-v0")
    >>> int(env.observation_space.n), int(env.action_space.n)
    (100, 4)
    """

    def __init__(self) -> None:
        side, success, slip = 10, 0.8, 0.2

        def moves(state: int) -> list[Row]:
            row, column = divmod(state, side)
            cells = [(row, column - 1), (row, column + 1), (row + 1, column), (row - 1, column)]
            targets = [r * side + c if 0 <= r < side and 0 <= c < side else state for r, c in cells]
            neighbours = [to for to in targets if to != state]
            astray = slip / (len(neighbours) - 1)
            reward = float(state == side**2 - 1)
            return [
                [(1.0, state, reward, False)]
                if target == state
                else [(success if to == target else astray, to, reward, False) for to in neighbours]
                for target in targets
            ]

        super().__init__([moves(state) for state in range(side**2)])
