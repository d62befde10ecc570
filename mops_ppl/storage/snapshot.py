"""Collect what there is to save of an agent."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import pymc as pm
import xarray as xr

from mops_ppl.posterior import Posterior
from mops_ppl.samplers import Sampler
from mops_ppl.samplers.base import State
from mops_ppl.storage import fingerprint
from mops_ppl.storage.description import describe_class, name_of
from mops_ppl.storage.layout import Saved

# A posterior's prior and class never change, and their fingerprints take a second to make.
_FIXED: WeakKeyDictionary[Posterior, dict[str, Any]] = WeakKeyDictionary()


class Agent(Protocol):
    """What `snapshot` needs of `MOPS`."""

    settings: dict[str, Any]
    posterior: Posterior
    sampler: Sampler

    def state(self) -> State:
        """Return the random streams, as JSON under "streams", and the chains."""


def snapshot(agent: Agent, run: xr.Dataset | None = None) -> Saved:
    """Return an agent as plain data, which later episodes leave alone."""
    if not isinstance(run, xr.Dataset | None):
        raise TypeError(f"run must be the Dataset from mops.run, not {type(run).__name__}.")
    posterior, chains = agent.posterior, agent.state()
    description = describe_class(posterior.model_class)
    if posterior not in _FIXED:
        own = fingerprints(agent, bool(description.user_parts), {})
        _FIXED[posterior] = {"fingerprints": own, "defaults": defaults(agent)}
    return Saved(
        settings={name: plain_setting(value) for name, value in agent.settings.items()},
        model_class=description,
        episodes=posterior.history.since(0),
        streams=json.loads(chains.pop("streams").item()),
        chains=chains,
        sampler=sampler_code(agent.sampler.name),
        run=run,
        **_FIXED[posterior],
    )


def fingerprints(agent: Agent, own_class: bool, like: Mapping[str, Any]) -> dict[str, Any]:
    """Return a fingerprint of each thing of the user's, at the points of `like` if it has any."""
    posterior, found = agent.posterior, {}
    if own_class:
        found["model_class"] = fingerprint.of_class(posterior, like.get("model_class"))
    if posterior.prior is not None:
        parameters = [*posterior.model_class.dims, "eta"]
        found["prior"] = fingerprint.of_prior(posterior.prior, parameters, like.get("prior"))
    if callable(generator := agent.settings["generator"]):
        found["generator"] = fingerprint.of_generator(generator)
    if callable(optimism := agent.settings["optimism"]):
        found["optimism"] = fingerprint.of_optimism(optimism)
    return found


def defaults(agent: Agent) -> dict[str, Any]:
    """Return what the agent left to the library, which another release may choose differently."""
    posterior, settings = agent.posterior, agent.settings
    target = posterior.target
    found: dict[str, Any] = {
        "eta": "learned" if target.eta is None else target.eta,
        "eta_prime": target.eta_prime,
        "generator": posterior.model_class.generator_for(settings["preset"]),
        "optimism": None,
    }
    if settings["optimism"] is None:
        found["optimism"] = fingerprint.of_optimism(posterior.optimism)
    chosen = {name: value for name, value in found.items() if settings[name] is None}
    return chosen | {"prior": fingerprint.of_default_prior(posterior)}


def plain_setting(value: Any) -> Any:
    """Return a setting as JSON holds it."""
    if callable(value):
        return {"user": name_of(value)}
    return float(value) if isinstance(value, Real) and not isinstance(value, int) else value


@cache
def sampler_code(name: str) -> str:
    """Identify the code that gives a sampler's state, and the defaults, their meaning.

    Compiled code trusts that state's indices, so other code must never continue from it. A digest
    of the source cannot be forgotten, as raising a version number can.
    """
    digest, package = hashlib.sha256(pm.__version__.encode()), Path(__file__).parents[1]
    for part in ("history/*.py", "classes/*.py", "samplers/**/*.py", "presets.py"):
        for source in sorted(package.glob(part)):
            digest.update(source.read_text(encoding="utf-8").encode())
    return f"{name} {digest.hexdigest()[:16]}"
