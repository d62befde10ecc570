"""An agent that is built from a study's definition and follows its stored episodes."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import pymc as pm
from pydantic_core import from_json

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import ModelClass
from mops_ppl.loop.problem import read_model_file
from mops_ppl.service import limits
from mops_ppl.service.store import Store
from mops_ppl.storage import build_class


class Model(NamedTuple):
    """What a model file defines. It needs no `env` here."""

    model_class: ModelClass
    prior: pm.Model | None
    settings: dict[str, Any]


def read_models(paths: list[str]) -> dict[str, Model]:
    """Run model files, and name each after its file."""
    models = {}
    for path in paths:
        if (name := Path(path).stem) in models:
            raise ValueError(f"Two model files are named {name!r}. Rename one.")
        names = read_model_file(path, required=("model_class",))
        models[name] = Model(names["model_class"], names.get("prior"), names.get("settings", {}))
    return models


def build_agent(definition: dict[str, Any], model: Model | None, seed: int | None = None) -> MOPS:
    """Return a study's agent before any episode. `model` is for a study that names a file."""
    if model is None:
        _check_horizons(definition["model_class"])
        model = Model(build_class(definition["model_class"]), None, {})
        size = sum(map(math.prod, model.model_class.shapes.values()))
        limits.check(size, limits.PARAMETERS, "The number of parameters", "Use a model file.")
        size = model.model_class.horizon * getattr(model.model_class.states, "n", 1)
        limits.check(size, limits.PLAN_ENTRIES, "The horizon times the states", "Use a model file.")
    settings = model.settings | definition["settings"] | ({} if seed is None else {"seed": seed})
    return MOPS(model.model_class, model.prior, **settings)


class Replica:
    """An agent, and how many of its study's batches it has been told."""

    def __init__(self, study: int, agent: MOPS) -> None:
        self.study, self.agent, self.position = study, agent, 0

    def tell(self, transitions: str) -> None:
        """Tell the next batch, from its JSON, so that a replay does what the first time did."""
        table = from_json(transitions)
        if len(set(lengths := [len(column) for column in table.values()])) > 1:
            raise ValueError(
                f"The columns must be equally long, not {dict(zip(table, lengths, strict=True))}."
            )
        table.setdefault("episode", [0] * lengths[0])
        self.agent.tell(table)
        self.position += 1

    def catch_up(self, store: Store) -> None:
        """Tell the stored batches that the agent has not seen."""
        for _, transitions in store.batches(self.study, self.position):
            self.tell(transitions)


def _check_horizons(tree: Any) -> None:
    # Some classes plan while they are built, so this cannot wait until afterwards.
    if isinstance(tree, dict) and isinstance(tree.get("horizon"), int):
        limits.check(tree["horizon"], limits.HORIZON, "The horizon", "Use a model file.")
    for part in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(part, dict | list):
            _check_horizons(part)
