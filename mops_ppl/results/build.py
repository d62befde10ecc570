"""Collect a sampler's draws into ArviZ's groups."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import xarray as xr

from mops_ppl.posterior import Target
from mops_ppl.results.checks import check_draws, warn_of_problems
from mops_ppl.results.drawn import Drawn
from mops_ppl.results.log_prior import OMITTED, log_prior
from mops_ppl.results.store import Store, refuse_too_many
from mops_ppl.results.transitions import Transitions
from mops_ppl.samplers import Sampler
from mops_ppl.spaces import positive_integer

KEPT_ENTRIES = 32_000_000  # 256 MB for each variable
NUDGE = 1e-12

logger = logging.getLogger("mops_ppl")

Reader = Callable[[Drawn], Mapping[str, Any]]


class Groups(NamedTuple):
    """The groups that are made only on request."""

    prior: bool = False
    log_prior: bool = False
    log_likelihood: bool = False
    posterior_predictive: bool = False


def sample_posterior(
    sampler: Sampler,
    target: Target,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    groups: Groups = Groups(),  # noqa: B008
    keep: str | Iterable[str] | None = None,
) -> xr.DataTree:
    """Draw from a target, and warn once if the draws fail their checks."""
    draws, chains = positive_integer(draws, "draws"), positive_integer(chains, "chains")
    keep = [keep] if isinstance(keep, str) else list(keep or ())
    transitions = Transitions(sampler.posterior.model_class, target)
    # Each part has its own stream, so that asking for a group leaves the others as they were.
    main_rng, prior_rng, outcome_rng = rng.spawn(3)
    readers: dict[str, Reader] = {}
    if groups.log_likelihood:
        readers["log_likelihood"] = transitions.log_likelihood
    if groups.posterior_predictive:
        readers["posterior_predictive"] = partial(transitions.replicate, rng=outcome_rng)
    if readers and not len(transitions):
        raise ValueError(f"{' and '.join(readers)} need transitions, and none has been told yet.")
    if readers:
        refuse_too_many(f"{len(transitions):,} transitions", len(transitions), draws * chains)
    stores = collect(sampler, target, draws, chains, main_rng, readers, keep=keep)
    tree = posterior_groups(sampler, stores) | transitions.data()
    if groups.log_likelihood:
        _break_ties(stores["log_likelihood"].arrays["outcome"])
    for group in readers:
        tree[group] = az.dict_to_dataset(stores[group].arrays, dims=transitions.dims)
    if groups.log_prior:
        factors, omitted = log_prior(sampler.posterior, stores["posterior"].arrays)
        tree["log_prior"] = az.dict_to_dataset({n: _break_ties(x) for n, x in factors.items()})
        tree["log_prior"].attrs["omitted"] = OMITTED.format(", ".join(omitted)) if omitted else ""
    if groups.prior:
        base = sampler.posterior.prior_target()
        drawn = collect(sampler, base, draws, chains, prior_rng, keep=keep)
        tree |= labelled(sampler, "prior", drawn["posterior"])
    idata = assemble(tree, sampler, target)
    if groups.log_prior and omitted:
        logger.warning(tree["log_prior"].attrs["omitted"])
    if idata.attrs["summarised"]:
        logger.warning(idata.attrs["summarised"])
    warn_of_problems(idata.attrs["sampling_problems"], sampler)
    return idata


def collect(
    sampler: Sampler,
    target: Target,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    readers: Mapping[str, Reader] | None = None,
    *,
    limit: float = KEPT_ENTRIES,
    keep: Collection[str] = (),
) -> dict[str, Store]:
    """Return a store for `posterior`, one for `sample_stats`, and one for each reader."""
    model_class, readers = sampler.posterior.model_class, readers or {}
    stores = {group: Store(chains, draws) for group in ("sample_stats", *readers)}
    stores["posterior"] = variables = Store(chains, draws, limit, keep)
    for index, draw in enumerate(sampler.sample(target, draws, chains, rng)):
        model, scores = Drawn(draw, model_class), draw.scores()
        variables.add(index, {"value": scores.pop("value"), **model.variables})
        if model.sparse and "P" not in model.variables:
            variables.add_rows(index, "P", model.tables.rows, model_class.shapes["P"])
        if index == 0 and (unknown := [name for name in keep if name not in variables.arrays]):
            names = [*variables.arrays, *variables.moments]
            raise ValueError(f"keep names {unknown}, but the variables are {names}.")
        stores["sample_stats"].add(index, scores)
        for group, reader in readers.items():
            stores[group].add(index, reader(model))
    return stores


def posterior_groups(sampler: Sampler, stores: Mapping[str, Store]) -> dict[str, xr.Dataset]:
    """Return `posterior`, `sample_stats` and, if some variable was too large, its summary."""
    stats = az.dict_to_dataset(stores["sample_stats"].arrays)
    return labelled(sampler, "posterior", stores["posterior"]) | {"sample_stats": stats}


def labelled(sampler: Sampler, group: str, store: Store) -> dict[str, xr.Dataset]:
    """Return a group with named dimensions, and `<group>_summary` for what it could not keep."""
    named, labels = sampler.labels()
    dims = {name: list(names) for name, names in named.items()}
    coords = {dim: np.asarray(values) for dim, values in labels.items()}
    groups = {group: az.dict_to_dataset(store.arrays, dims=dims, coords=coords)}
    summary = {}
    for name, moments in store.moments.items():
        for statistic, values in zip(("mean", "sd"), moments.finish(), strict=True):
            summary[f"{name}_{statistic}"] = values
            dims[f"{name}_{statistic}"] = dims.get(name, [])
    if summary:
        reduced = az.dict_to_dataset(summary, dims=dims, coords=coords, sample_dims=[])
        groups[f"{group}_summary"] = reduced.assign_attrs(variables=", ".join(store.moments))
    return groups


def assemble(groups: Mapping[str, xr.Dataset], sampler: Sampler, target: Target) -> xr.DataTree:
    """Join the groups, check the draws, and note at the root what they are."""
    idata, model_class = xr.DataTree.from_dict(dict(groups)), sampler.posterior.model_class
    note = ""
    if "posterior_summary" in groups:
        names = groups["posterior_summary"].attrs["variables"]
        note = (
            f"Too large to keep for every draw: {names}. The group posterior_summary has the mean "
            f"and sd. For the draws, call sample_posterior with fewer of them, or with "
            f"keep={names.split(', ')}."
        )
    idata.attrs.update(
        model_class=repr(model_class),
        approximation=model_class.approximation or "",
        sampler=repr(sampler),
        episodes=target.history.n_episodes,
        eta="learned" if target.eta is None else target.eta,
        eta_prime=target.eta_prime,
        optimism_weight=target.weight,
        summarised=note,
        **check_draws(groups["posterior"], groups["sample_stats"], sampler),
    )
    return idata


def _break_ties(terms: np.ndarray) -> np.ndarray:
    """Nudge the extreme draws of log-densities, of shape (chain, draw[, transition]), in place.

    ArviZ's Pareto smoothing raises an error if the largest importance weights are all equal, as
    under a flat prior or a finite class. Moving one draw is enough, and no estimate feels it. Noise
    on every draw would instead be fitted as a heavy tail.
    """
    table = terms.reshape(terms.shape[0] * terms.shape[1], -1)
    lowest = table.argmin(axis=0), np.arange(table.shape[1])
    table[lowest] -= NUDGE * (1 + np.abs(table[lowest]))
    # Leave-one-out weighs by each term, and power-scaling by their sum, in both directions.
    total = table.sum(axis=1)
    order, step = np.argsort(total), NUDGE * (1 + np.abs(total).max())
    table[order[[0, -1]], 0] += [-step, step]
    return table.reshape(terms.shape)
