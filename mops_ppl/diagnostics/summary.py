"""The stored result: ArviZ's groups, and all that the verdict and the plots need."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from mops_ppl.agent import MOPS
from mops_ppl.diagnostics.chains import compare_own_chain, scalars
from mops_ppl.diagnostics.fit import REPLICATES
from mops_ppl.diagnostics.inspection import Inspector
from mops_ppl.diagnostics.metrics import is_solvable
from mops_ppl.diagnostics.policy import learned_policy
from mops_ppl.diagnostics.values import contraction, describe_draws, describe_exactly
from mops_ppl.posterior import Target
from mops_ppl.results.build import assemble, posterior_groups
from mops_ppl.results.chains import collect
from mops_ppl.results.checks import check_draws
from mops_ppl.results.drawn import Drawn
from mops_ppl.results.transitions import Transitions
from mops_ppl.spaces import positive_integer

STORED_ENTRIES = 2_000_000  # for each variable, so that a stored result stays small
PRIOR_SHARE = 4  # the prior gets one draw for so many of a chain: it only sets a rough scale
RETURNS = 200
LONGER = 5
_COMPRESSED = {"posterior_summary", "observed_data", "constant_data", "policy"}


def summarise(
    agent: MOPS,
    run: xr.Dataset | None = None,
    *,
    draws: int | None = None,
    chains: int | None = None,
    optimism: bool | None = None,
    policy: bool = True,
    reader: Callable[[Drawn], Mapping[str, Any]] | None = None,
) -> xr.DataTree:
    """Gather what is worth keeping about an agent's posterior. The agent is not affected.

    Parameters
    ----------
    agent : MOPS
    run : xarray.Dataset, optional
        From `mops.run`, or from `join_runs` if there were several calls.
    draws : int, optional
        For each chain. By default 150, or 50 where planning is slow, or 250 for NUTS.
    chains : int, optional
        By default 4 where draws are quick, and else 2.
    optimism : bool, optional
        Whether the group `posterior` includes the optimism term. As in `MOPS.sample_posterior`, by
        default it does only if you chose one, or the paper's preset.
    policy : bool
        Whether to store the greedy policy, which takes draws of its own.
    reader : callable, optional
        Called on each draw without optimism. The arrays that it returns form the group `decision`.

    Returns
    -------
    xarray.DataTree
        `mops_ppl.diagnostics` lists its groups. Failed sampler checks are noted in it, for
        `verdict`, and raise no warning.

    Examples
    --------
    >>> import mops_ppl as mops
    >>> agent = mops.MOPS(mops.Tabular(1, 2, 1), seed=0)
    >>> rows = {"episode": range(4), "action": [0, 1, 0, 1], "reward": [0, 1, 0, 1]}
    >>> agent.tell(rows | {"step": 0, "state": 0, "next_state": 0})
    >>> summarise(agent, draws=20)["uncertainty"]["visits"].values.tolist()
    [[2, 2]]
    """
    if not isinstance(agent, MOPS):
        raise TypeError(f"agent must be a MOPS agent, not {type(agent).__name__}.")
    _check_run(run, agent)
    usual_chains, usual_draws = _effort(agent)
    chains = usual_chains if chains is None else positive_integer(chains, "chains")
    draws = usual_draws if draws is None else positive_integer(draws, "draws")
    sampler, rng, exploring = agent.sampler, agent.stream("summary"), agent.posterior.target
    target, plain = agent.estimate_target(optimism), exploring.without_optimism()
    tilted, extra = target.weight > 0, (min(max(draws, REPLICATES), 100), 2)

    # The checks rest on the posterior without optimism, and need a fair sample of it.
    shared = not tilted and chains * draws >= 2 * REPLICATES
    size = (draws, chains) if shared else (max(draws, REPLICATES), 2)
    inspector = Inspector(agent, math.prod(size), rng.spawn(1)[0])
    readers = {"checks": inspector} | ({"decision": reader} if reader else {})
    groups, problems = {}, []

    def sample(which: Target, size: tuple[int, int], readers: Any, limit: int = 0) -> Any:
        return collect(sampler, which, *size, rng.spawn(1)[0], readers, limit=limit)

    def keep_aside(name: str, variables: Any, scores: Any, shape: tuple[int, int]) -> None:
        """Store and check `value` and the terms of a sample other than the main one."""
        arrays = {"value": variables["value"], **scores}
        found = az.dict_to_dataset({n: x.reshape(shape[::-1]) for n, x in arrays.items()})
        groups[name] = found
        if failed := check_draws(found[["value"]], found, sampler)["sampling_problems"]:
            problems.append(f"{name.replace('_', ' ')}, {failed}")

    fresh = None
    if not tilted and exploring.weight and agent.chains:
        # A rare hopeful mode can hold a short chain for much of its length.
        for shape in (extra, (LONGER * extra[0], extra[1])):
            problems.clear()
            explored = sampler.sample(exploring, *shape, rng.spawn(1)[0])
            fresh, scores = scalars(explored, agent.model_class, inspector.note_policy)
            keep_aside("with_optimism", fresh, scores, shape)
            if not problems or sampler.tunes:
                break
    noting = {"policies": inspector.note_policy} if tilted else {}
    main = sample(target, (draws, chains), readers if shared else noting, STORED_ENTRIES)
    base = main if shared else sample(plain, size, readers)
    keep_aside("without_optimism", base["posterior"].arrays, base["sample_stats"].arrays, size)

    transitions = Transitions(agent.model_class, target)
    groups |= posterior_groups(sampler, main) | transitions.data() | inspector.groups()
    groups["prior"] = az.dict_to_dataset(
        {"value": _prior_values(agent, min(size[0], usual_draws) // PRIOR_SHARE + 2)}
    )
    groups["concentration"] = _concentration(agent, groups, tilted, inspector.means())
    if (own := compare_own_chain(agent, fresh or main["posterior"].arrays)) is not None:
        groups["own_chain"] = own
    if sampler.probabilities(target) is not None:
        groups["models"] = _models(sampler, exploring)
    if reader:
        groups["decision"] = az.dict_to_dataset(base["decision"].arrays)
    if policy and inspector.metrics:
        groups["policy"] = learned_policy(agent, inspector.metrics.gains)
    if run is not None:
        groups["run"] = _completed(run, float(groups["concentration"]["prior_sd"]))
    for name in groups.keys() & _COMPRESSED:
        for variable in groups[name].values():
            if variable.size and variable.dtype.kind != "U":
                variable.encoding.update(zlib=True, complevel=1)

    result = assemble(groups, sampler, target)
    latest = target.history.since(max(agent.n_episodes - RETURNS, 0))
    elapsed = np.arange(len(latest.step)) - (latest.length.cumsum() - latest.length)[latest.episode]
    returns = np.bincount(latest.episode, latest.reward * agent.model_class.discount**elapsed, 1)
    result.attrs.update(
        sampling_problems=result.attrs["sampling_problems"] or "; ".join(problems),
        source="" if run is None else run.attrs.get("env_id", ""),
        seed=str(agent.seed),
        preset=agent.preset,
        horizon=agent.model_class.horizon or 0,
        discount=agent.model_class.discount,
        transitions=len(transitions),
        includes_optimism=int(tilted),
        exploring_weight=exploring.weight if tilted or agent.chains else 0.0,
        return_sd=float(returns.std()),
        return_spread=float(np.ptp(np.quantile(returns, [0.1, 0.9])) / 2.56),
    )
    return result


def _effort(agent: MOPS) -> tuple[int, int]:
    """Return the default chains and draws, from what a draw is likely to cost."""
    model_class = agent.model_class
    if agent.sampler.tunes:
        return 2, 250  # tuning costs more than these draws do
    sizes = [getattr(space, "n", 1) for space in (model_class.states, model_class.actions)]
    cells = (model_class.horizon or model_class.effective_horizon) * math.prod(sizes)
    if cells > 50_000 or model_class.approximation:
        return 2, 50
    return (4, 150) if cells <= 5_000 and is_solvable(model_class) else (2, 150)


def _check_run(run: Any, agent: MOPS) -> None:
    if run is None:
        return
    if not (isinstance(run, xr.Dataset) and "episode_return" in run):
        raise TypeError("run must be the Dataset from mops.run. Join several with join_runs.")
    if run.sizes["episode"] and (last := int(run["episode"][-1])) >= agent.n_episodes:
        raise ValueError(
            f"The run reaches episode {last}, but the agent has been told only "
            f"{agent.n_episodes}. Give the agent that made the run."
        )


def _prior_values(agent: MOPS, draws: int) -> np.ndarray:
    """Return draws of `value`, of shape (1, draw). A rough spread needs no pilot run."""
    sampler, target = agent.sampler, agent.posterior.prior_target()
    chain = sampler.chain(agent.stream("prior"))
    return np.array([[sampler.refresh(chain, target).scores()["value"] for _ in range(draws)]])


def _concentration(
    agent: MOPS, groups: dict[str, xr.Dataset], tilted: bool, means: dict[str, Any]
) -> xr.Dataset:
    values = {n: x["value"].values.ravel().tolist() for n, x in groups.items() if "value" in x}
    found, prior_sd = (
        describe_draws(values["without_optimism"], 0.0),
        np.std(values["prior"], ddof=1),
    )
    sampler, exploring, shift, error = agent.sampler, agent.posterior.target, 0.0, 0.0
    if sampler.probabilities(exploring) is not None:
        found |= describe_exactly(sampler, exploring.without_optimism())
        del found["probability"]
        shift = describe_exactly(sampler, exploring)["optimism_shift"]
        prior_sd = describe_exactly(sampler, agent.posterior.prior_target())["value_sd"]
    elif hopeful := values.get("posterior" if tilted else "with_optimism"):
        # A single optimistic draw is taken to vary as much as the others do.
        both = found, describe_draws(hopeful, 0.0) if len(hopeful) > 1 else found
        shift = float(np.mean(hopeful)) - found["value_mean"]
        sizes = found["effective_draws"], min(both[1]["effective_draws"], len(hopeful))
        error = math.sqrt(sum(m["value_sd"] ** 2 / n for m, n in zip(both, sizes, strict=True)))
    found |= means | {
        "optimism_shift": shift,
        "optimism_shift_se": error,
        "tilt": exploring.weight * found["value_sd"],
        "prior_sd": prior_sd,
        "contraction": contraction(found["value_sd"], prior_sd),
    }
    return xr.Dataset(found)


def _models(sampler: Any, target: Target) -> xr.Dataset:
    prior = np.exp(sampler.log_prior - sampler.log_prior.max())
    columns = {
        "probability": sampler.probabilities(target),
        "probability_without_optimism": sampler.probabilities(target.without_optimism()),
        "prior_probability": prior / prior.sum(),
        **sampler.scores(target),
    }
    coords = {"model": sampler.model_class.coords["model"]}
    return xr.Dataset({name: ("model", x) for name, x in columns.items()}, coords)


def _completed(run: xr.Dataset, prior_sd: float) -> xr.Dataset:
    """Add Lemma 1's split of each episode, and measure contraction from a better prior sample."""
    run = run.copy()
    if "regret" in run and not run.attrs.get("continuing"):
        run["episode_value_gap"] = run["model_value"] - run["optimal_value"]
        run["episode_bellman_error"] = run["regret"] + run["episode_value_gap"]
    if "checkpoint" in run.dims:
        run["contraction"] = contraction(run["value_sd"], prior_sd).where(
            run["checkpoint"] > 0, 0.0
        )
    return run
