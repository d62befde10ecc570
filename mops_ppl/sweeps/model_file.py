"""Run a model file for all its variables."""

import runpy
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym

from mops_ppl.classes.base import ModelClass

_KINDS = {"env": gym.Env, "model_class": ModelClass}


def read_model_file(path: str, required: Iterable[str] = ("env", "model_class")) -> dict[str, Any]:
    """Return the variables that the file defines, or say on which line it failed."""
    if not Path(path).is_file():
        raise ValueError(f"There is no model file {path!r}.")
    try:
        names = runpy.run_path(path)
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
    for name in required:
        if not isinstance(names.get(name), _KINDS[name]):
            raise ValueError(f"{path} must define `{name}`, a {_KINDS[name].__name__}.")
    return names
