"""Summaries, draws, reports and decisions. Each takes the studies, a study's name and a request."""

import math
from pathlib import Path
from typing import Any

import arviz as az
import pandas as pd

from mops_ppl import decisions, diagnostics, report
from mops_ppl.agent import MOPS
from mops_ppl.history import cells
from mops_ppl.service import limits, schemas
from mops_ppl.service.messages import encode
from mops_ppl.service.studies import Studies


def summary(studies: Studies, name: str, request: schemas.Summarising) -> bytes:
    """Return a `Summary`."""
    agent = studies.view(name).agent
    shapes = agent.model_class.shapes
    _check_rows(sum(math.prod(shapes.get(name, ())) for name in request.var_names))
    idata = agent.sample_posterior(request.draws, request.chains, optimism=request.optimism)
    drawn = idata["posterior"].dataset
    names = list(dict.fromkeys(request.var_names)) or [
        str(name) for name, x in drawn.items() if x.ndim == 2
    ]
    if missing := [name for name in names if name not in drawn]:
        raise ValueError(
            f"There are no draws of {missing}, only of {list(drawn)}. {idata.attrs['summarised']}"
        )
    _check_rows(sum(drawn[name][0, 0].size for name in names))
    notes = idata.attrs["sampling_problems"], idata.attrs["approximation"]
    content = {
        "episodes": agent.n_episodes,
        "optimism": idata.attrs["optimism"] == "included",
        "sampler": repr(agent.sampler),
        "warnings": [note for note in notes if note],
        "summary": az.summary(drawn[names], round_to="none").to_dict("index"),
        "probabilities": agent.sampler.probabilities(agent.estimate_target(request.optimism)),
    }
    return encode(content)


def draws(studies: Studies, name: str, request: schemas.Sampling, path: Path) -> None:
    """Write the result of `sample_posterior` as netCDF."""
    studies.view(name).agent.sample_posterior(**dict(request)).to_netcdf(path, engine="h5netcdf")


def page(studies: Studies, name: str, request: schemas.Reporting) -> str:
    """Return the HTML report."""
    result = diagnostics.summarise(studies.view(name).agent, **dict(request))
    result.attrs["source"] = f"study {name}"
    return report.render(result)


def evaluate(studies: Studies, name: str, request: schemas.Evaluate) -> dict[str, Any]:
    """Return a `Comparison`."""
    agent, context = studies.view(name).agent, request.context
    if request.baseline not in (None, *request.policies):
        raise ValueError(f"The baseline {request.baseline!r} is none of {list(request.policies)}.")
    policies = {key: _policy(agent, given, request) for key, given in request.policies.items()}
    result = agent.evaluate(policies, request.draws, request.chains, context=context)
    table = decisions.compare(result["posterior"]["policy_value"], request.baseline)
    better: Any = result["comparison"]["probability_better"].transpose("policy", "baseline")
    return {
        "episodes": agent.n_episodes,
        "policies": table.to_dict("index"),
        "probability_better": better.to_pandas().to_dict("index"),
    }


def recommend(studies: Studies, name: str, request: schemas.Recommend) -> dict[str, Any]:
    """Return a `Recommended`."""
    agent = (study := studies.view(name)).agent
    policy = _policy(agent, request.policy, request, request.draws)
    return {
        "episodes": agent.n_episodes,
        "value": policy.value,
        "lower_value": getattr(policy, "lower_value", None),
        "actions": study.table(policy),
        "at": [policy(moment.step, moment.state) for moment in request.at],
    }


def value_of_information(studies: Studies, name: str, request: schemas.Deciding) -> dict[str, Any]:
    """Return an `Information`."""
    agent = studies.view(name).agent
    gains = agent.value_of_information(context=request.context, draws=request.draws)
    model_class: Any = agent.model_class
    return {
        "episodes": agent.n_episodes,
        "states": model_class.states.labels,
        "actions": model_class.actions.labels,
        "gain": gains.transpose("state", "action").values,
    }


def _policy(agent: MOPS, given: Any, request: schemas.Choosing, draws: int | None = None) -> Any:
    """Turn a policy's JSON into what `agent.evaluate` takes."""
    if given == "cautious":
        return agent.cautious_policy(request.quantile, context=request.context, draws=draws)
    if given == "greedy":
        return agent.greedy_policy(request.context, **({"draws": draws} if draws else {}))
    if not isinstance(given, dict):
        return given
    if isinstance(given.get("state"), list) and isinstance(given.get("action"), list):
        return pd.DataFrame(given)
    # JSON's keys are text, whatever the states are.
    model_class = agent.model_class
    states = [cells.plain(state) for state in cells.members(model_class.states, given)]
    return dict(zip(states, given.values(), strict=True))


def _check_rows(rows: int) -> None:
    limits.check(rows, limits.SUMMARY_ROWS, "The number of rows", "Fetch posterior.nc instead.")
