"""A problem named on the command line: a Gymnasium id, or a Python file like those in `models/`."""

import runpy
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import pymc as pm

from mops_ppl.classes.base import ModelClass
from mops_ppl.classes.tabular import Tabular


class Problem(NamedTuple):
    """An environment, a model class, and optionally a prior and keyword arguments for `MOPS`.

    A model file defines variables with these names.
    """

    env: gym.Env
    model_class: ModelClass
    prior: pm.Model | None
    settings: dict[str, Any]


def load_problem(
    target: str, horizon: int | None = None, reward_range: tuple[float, float] | None = None
) -> Problem:
    """Make the problem for an id, with `Tabular` and its default prior, or run a model file."""
    if not target.endswith(".py"):
        env = _make(target, horizon)
        return Problem(env, Tabular.from_env(env, horizon, reward_range), None, {})
    problem = _run_file(target)
    model_class = problem.model_class
    for name, given in (("horizon", horizon), ("reward_range", reward_range)):
        stated = getattr(model_class, name)
        if given is not None and stated != (given if name == "horizon" else tuple(given)):
            raise ValueError(f"{target} sets {name} to {stated}, not {given}. Change it there.")
    return problem


def _make(name: str, horizon: int | None) -> gym.Env:
    try:
        # The horizon replaces the registered time limit, which could be shorter.
        return gym.make(name, max_episode_steps=horizon if horizon and horizon > 0 else None)
    except gym.error.Error as error:
        raise ValueError(
            f"Cannot make the environment {name!r}: {error} "
            "Give a Gymnasium id or the path of a .py model file."
        ) from None


def _run_file(path: str) -> Problem:
    if not Path(path).is_file():
        raise ValueError(f"There is no model file {path!r}.")
    try:
        names = runpy.run_path(path)
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
    for name, kind in (("env", gym.Env), ("model_class", ModelClass)):
        if not isinstance(names.get(name), kind):
            raise ValueError(f"{path} must define `{name}`, a {kind.__name__}.")
    return Problem(
        names["env"], names["model_class"], names.get("prior"), dict(names.get("settings", {}))
    )
