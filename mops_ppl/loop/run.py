"""The ask, play, tell loop."""

import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mops_ppl.agent import MOPS
from mops_ppl.loop.play import COLUMNS, Player
from mops_ppl.spaces import positive_integer


def run(agent: MOPS, env: gym.Env, episodes: int, progressbar: bool = True) -> xr.Dataset:
    """Let the agent learn in an environment.

    Ctrl-C stops after the current episode and returns those that finished, with
    ``attrs["interrupted"]`` set to 1. A second Ctrl-C drops the current one.

    Parameters
    ----------
    agent : MOPS
        It carries on from what it has learned. Its seed also drives the environment.
    env : gymnasium.Env
    episodes : int
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        Over `episode`: `episode_return`, `steps`, and `model_value`, which is the drawn model's
        V_M. Where the true model is known, also `optimal_value`, the exact `regret` of pi_M in
        that episode, and the `executed_regret` of the policy as played, with its probe.
    """
    episodes = positive_integer(episodes, "episodes")
    first, player = agent.n_episodes, Player(agent, env)
    rows: list[tuple[float, ...]] = []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), disable=not progressbar)
    with _deferred_interrupt() as interrupted, bar:
        task, shown = bar.add_task("Episodes", total=episodes), time.monotonic()
        try:
            while len(rows) < episodes and not interrupted.is_set():
                episode, row = player.play()
                agent.posterior.update(episode)
                rows.append(row)
                if progressbar and time.monotonic() - shown > 0.1:
                    bar.update(task, completed=len(rows))
                    shown = time.monotonic()
        except KeyboardInterrupt:
            pass
        bar.update(task, completed=len(rows))
    if len(rows) < episodes:
        warnings.warn(f"Interrupted after {len(rows)} of {episodes} episodes.", stacklevel=2)
    names = COLUMNS if player.meter else COLUMNS[:3]
    table = np.reshape(rows, (len(rows), len(names))).T
    result = xr.Dataset(
        {name: ("episode", column) for name, column in zip(names, table, strict=True)},
        coords={"episode": np.arange(first, first + len(rows))},
        attrs={"interrupted": int(len(rows) < episodes)},
    )
    return result.assign(steps=result["steps"].astype(int))


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that it cannot land in the middle of an update."""
    requested = threading.Event()
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield requested
        return

    def note(*_: Any) -> None:
        requested.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
