"""The ask, play, tell loop."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mops_ppl.acting import longest_episode
from mops_ppl.agent import MOPS
from mops_ppl.diagnostics.recording import Recorder
from mops_ppl.diagnostics.runs import run_dataset
from mops_ppl.loop.play import COLUMNS, Player
from mops_ppl.spaces import positive_integer


def run(
    agent: MOPS,
    env: gym.Env,
    episodes: int | None = None,
    progressbar: bool = True,
    *,
    steps: int | None = None,
    redraw: bool = True,
    reset_options: Mapping[str, Any] | None = None,
    record: bool | int = True,
    callback: Callable[[xr.Dataset], object] | None = None,
    every: float = 60.0,
) -> xr.Dataset:
    """Let the agent learn in an environment, for some episodes or some steps.

    Ctrl-C stops after the current episode and returns those that finished, with
    ``attrs["interrupted"]`` set to 1. A second Ctrl-C stops at once.

    Parameters
    ----------
    agent : MOPS
        It carries on from what it has learned. Its seed also drives the environment.
    env : gymnasium.Env
        An ``info["action_mask"]`` is honoured.
    episodes : int, optional
    progressbar : bool
    steps : int, optional
        In place of `episodes`, for a continuing task. The environment is reset only when it ends,
        and its time limit is ignored. The class's horizon is how far the agent looks ahead, and
        each stretch of that many steps counts as an episode.
    redraw : bool
        False follows one fresh draw for each whole episode. See `MOPS.begin`.
    reset_options : dict, optional
        Passed to each ``env.reset`` as its `options`.
    record : bool or int
        Measure the posterior at log-spaced episodes, which leaves the run itself as it is. True
        takes as many draws as the run's length affords, and a number takes that many each time.
    callback : callable, optional
        Called between episodes with the Dataset so far, when the agent has been told exactly those.
        It is not called after the last one.
    every : float
        The seconds from the end of one call of `callback` to the next.

    Returns
    -------
    xarray.Dataset
        Over `episode`: `episode_return`, `steps`, and `model_value`, the V_M of the model that the
        episode began with. Where the true model is known, also `optimal_value`, the `regret` of
        pi_M, and the `executed_regret` of the policy as played, with its probe. Regret is exact for
        one policy an episode, and otherwise unbiased. Over `checkpoint`: what
        `mops_ppl.diagnostics` lists.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> env = gym.make("mops_ppl/RiverSwim-v0")
    >>> agent = mops.MOPS(mops.Tabular.from_env(env), seed=0)
    >>> run(agent, env, episodes=10, progressbar=False)["regret"].shape
    (10,)
    """
    if (episodes is None) == (steps is None):
        raise ValueError("Give either episodes= or, for a task that never resets, steps=.")
    total = positive_integer(*((episodes, "episodes") if steps is None else (steps, "steps")))
    _check_options(record, callback, every)
    first, player = agent.n_episodes, Player(agent, env, redraw, steps is not None, reset_options)
    due: set[int] = set()
    if record:
        expected = total if steps is None else -(-total // longest_episode(agent.model_class))
        recorder = Recorder(agent, player.meter, expected, None if record is True else int(record))
        due, player.before_telling = recorder.due, recorder.record_prior
    rows: list[tuple[float, ...]] = []

    def so_far(interrupted: bool) -> xr.Dataset:
        names = COLUMNS if player.meter else COLUMNS[:3]
        table = np.fromiter(chain.from_iterable(rows), float).reshape(-1, len(names)).T.copy()
        variables = dict(zip(names, table, strict=True))
        variables["steps"] = variables["steps"].astype(int)
        attrs = {
            "env_id": env.spec.id if env.spec else type(env.unwrapped).__name__,
            "interrupted": int(interrupted),
            "continuing": int(steps is not None),
            "approximation": agent.model_class.approximation or "",
        }
        records = recorder.records if record else {}
        return run_dataset(np.arange(first, first + len(rows)), variables, records, attrs)

    unit, done = "episodes" if steps is None else "steps", 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), disable=not progressbar)
    with _deferred_interrupt() as interrupted, bar:
        task = bar.add_task(unit.title(), total=total)
        shown = called = time.monotonic()
        try:
            while done < total and not interrupted.is_set():
                rows.append(player.play(math.inf if steps is None else total - done))
                done += 1 if steps is None else int(rows[-1][1])
                if first + len(rows) in due:
                    recorder.record()
                if progressbar and time.monotonic() - shown > 0.1:
                    bar.update(task, completed=done)
                    shown = time.monotonic()
                if callback and done < total and time.monotonic() - called >= every:
                    callback(so_far(interrupted=False))
                    called = time.monotonic()
        except KeyboardInterrupt:
            pass
        bar.update(task, completed=done)
    if done < total:
        warnings.warn(f"Interrupted after {done} of {total} {unit}.", stacklevel=2)
    return so_far(interrupted=done < total)


def _check_options(record: Any, callback: Any, every: Any) -> None:
    if not (isinstance(record, bool) or (isinstance(record, Integral) and int(record) >= 2)):
        raise ValueError(f"record must be True, False, or 2 or more draws, not {record!r}.")
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of the Dataset so far, not {callback!r}.")
    if not (isinstance(every, Real) and float(every) >= 0):
        raise ValueError(f"every must be a number of seconds, 0 or more, not {every!r}.")


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first interrupt into a flag, so that it cannot land in the middle of an update."""
    requested = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    ours = [kind for kind in signals if signal.getsignal(kind) is signal.default_int_handler]

    def handle_with(handler: Callable[..., None]) -> None:
        for kind in ours:
            signal.signal(kind, handler)

    def note(*_: Any) -> None:
        requested.set()
        handle_with(signal.default_int_handler)

    handle_with(note)
    try:
        yield requested
    finally:
        handle_with(signal.default_int_handler)
