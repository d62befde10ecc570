"""The studies of one server. Everything here runs on one thread, a request at a time."""

import secrets
import sqlite3
from functools import cached_property
from typing import Any

import numpy as np
from pydantic_core import from_json

from mops_ppl.agent import MOPS
from mops_ppl.planning.plan import TablePlan
from mops_ppl.policies import Policy
from mops_ppl.service import limits
from mops_ppl.service.limits import Refusal
from mops_ppl.service.replica import Model, Replica, build_agent
from mops_ppl.service.schemas import Ask, NewStudy, Tell
from mops_ppl.service.store import Record, Store
from mops_ppl.spaces import Labels


class Study(Replica):
    """A live study: its agent, and the policies that it gave out last."""

    def __init__(self, record: Record, agent: MOPS) -> None:
        super().__init__(record.id, agent)
        self.record = record
        self._policies: dict[str, Policy] = {}

    @cached_property
    def states(self) -> list[Any] | None:
        """The states, if they are few enough for a policy to be a table."""
        states, horizon = self.agent.model_class.states, self.agent.model_class.horizon
        listed = isinstance(states, Labels) and states.n * horizon <= limits.TABLE_ENTRIES
        return states.labels if isinstance(states, Labels) and listed else None

    def describe(self) -> dict[str, Any]:
        """Return a `StudyInfo`."""
        agent, definition = self.agent, self.record.definition
        return {
            "name": self.record.name,
            "model_class": repr(agent.model_class),
            "model": definition.get("model"),
            "settings": definition["settings"] | {"seed": agent.seed},
            "sampler": repr(agent.sampler),
            "horizon": agent.model_class.horizon,
            "states": self.states,
            "episodes": agent.n_episodes,
        }

    def ask(self, request: Ask) -> dict[str, Any]:
        """Return a `PolicyInfo`."""
        policy, name = self.agent.ask(request.context), secrets.token_hex(8)
        self._policies[name] = policy
        if len(self._policies) > limits.OPEN_POLICIES:
            del self._policies[next(iter(self._policies))]
        return {
            "id": name,
            "value": policy.value,
            "probe_step": policy.probe_step,
            "actions": self._table(policy) if request.table else None,
        }

    def policy(self, name: str) -> Policy:
        """Return a policy that `ask` gave out."""
        if name not in self._policies:
            raise Refusal(
                404,
                f"There is no policy {name!r}. A study keeps its last {limits.OPEN_POLICIES}, "
                "until the server stops. Ask again.",
            )
        return self._policies[name]

    def _table(self, policy: Policy) -> list[list[Any]] | None:
        if self.states is None:
            return None
        model_class, codes = policy.model_class, range(len(self.states))
        decode = model_class.actions.decode

        def row(step: int) -> list[Any]:
            return [decode(policy.action(step, state)) for state in codes]

        if not isinstance(policy.plan, TablePlan):
            return [row(step) for step in range(model_class.horizon)]
        table = self._actions[policy.plan.actions].tolist()
        if policy.probe_step is not None:
            table[policy.probe_step] = row(policy.probe_step)
        return table

    @cached_property
    def _actions(self) -> np.ndarray:
        actions: Any = self.agent.model_class.actions
        return np.fromiter(actions.labels, object, actions.n)


class Studies:
    """Keeps each live study equal to what the store holds. A study is loaded on first use."""

    def __init__(self, store: Store, models: dict[str, Model]) -> None:
        self.store, self.models = store, models
        self._live: dict[str, Study] = {}

    def __getitem__(self, name: str) -> Study:
        if name not in self._live:
            self._live[name] = self._load(self.record(name))
        return self._live[name]

    def record(self, name: str) -> Record:
        """Return a study as stored, even one that cannot be loaded."""
        if (record := self.store.find(name)) is None:
            raise Refusal(404, f"There is no study {name!r}. Create it with POST /studies.")
        return record

    def create(self, request: NewStudy) -> bool:
        """Create a study. Return False if the very same one exists, as it does after a retry."""
        if (request.model is None) == (request.model_class is None):
            raise ValueError("Give a study either `model_class` or `model`.")
        definition = request.model_dump(by_alias=True, exclude_none=True, exclude={"name"})
        if (record := self.store.find(request.name)) is not None:
            if record.definition != definition:
                raise Refusal(409, f"The study {request.name!r} exists, with another definition.")
            return False
        count = len(self.store.names()) + 1
        limits.check(count, limits.STUDIES, "The number of studies", "Delete one.")
        model = self._model(definition)
        try:
            agent = build_agent(definition, model)
        except (ArithmeticError, AttributeError, LookupError, MemoryError) as error:
            raise ValueError(f"These arguments make no model class: {error!r}") from None
        record = self.store.create(request.name, agent.seed, repr(agent.model_class), definition)
        self._live[request.name] = Study(record, agent)
        return True

    def delete(self, name: str) -> None:
        """Remove a study and its episodes."""
        self.store.delete(self.record(name).id)
        self._live.pop(name, None)

    def tell(self, name: str, request: Tell) -> dict[str, Any]:
        """Learn from a batch once, and return a `Receipt` when it is on disk."""
        study = self[name]
        if request.ask is not None:
            study.agent.model_class.contexts.encode(request.ask.context)  # refuse before counting
        transitions = request.transitions.model_dump_json(exclude_none=True)
        earlier = self.store.told(study.study, request.id)
        if earlier is None:
            try:
                with self.store.adding(study.study, study.position, request.id, transitions):
                    study.tell(transitions)
            except sqlite3.Error:
                del self._live[name]  # the agent may know what the disk does not
                raise
        elif from_json(earlier) != from_json(transitions):
            raise Refusal(
                409, f"The id {request.id!r} was used for other transitions. Choose a new one."
            )
        return {
            "episodes": study.agent.n_episodes,
            "repeated": earlier is not None,
            "policy": request.ask and study.ask(request.ask),
        }

    def _model(self, definition: dict[str, Any]) -> Model | None:
        if (name := definition.get("model")) is not None and name not in self.models:
            raise ValueError(
                f"The server has the models {list(self.models)}, not {name!r}. "
                "Model files are named when it starts: mops serve MODEL.py."
            )
        return None if name is None else self.models[name]

    def _load(self, record: Record) -> Study:
        try:
            agent = build_agent(record.definition, self._model(record.definition), record.seed)
            if "model" in record.definition and repr(agent.model_class) != record.outline:
                raise ValueError(f"It was made for {record.outline}, not {agent.model_class!r}.")
            study = Study(record, agent)
            study.catch_up(self.store)
        except ValueError as error:
            raise Refusal(409, f"The study {record.name!r} cannot go on. {error}") from None
        # Otherwise every restart would play the same random numbers again.
        agent.streams["play"] = agent.stream(f"play after load {self.store.count_load(record.id)}")
        return study
