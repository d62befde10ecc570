"""Posterior draws for a decision: how many, and which to hold."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mops_ppl.classes.base import ModelClass
from mops_ppl.mdp import FiniteMDP, Rows, TableMDP
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn
from mops_ppl.samplers import Sampler
from mops_ppl.spaces import positive_integer

HELD_ENTRIES = 60_000_000  # about 700 MB
FEWEST_HELD = 10
LARGEST_HELD = 25_000_000
SLOW_CELLS = 50_000
NEGLIGIBLE = 1e-3

logger = logging.getLogger("mops_ppl")


def is_slow(model_class: ModelClass) -> bool:
    """Whether a drawn model must be simulated, is large, or is solved for many contexts."""
    if model_class.allowed is None or model_class.contexts is not model_class.states:
        return True
    return model_class.effective_horizon * model_class.allowed.size > SLOW_CELLS


def searches(model_class: ModelClass) -> bool:
    """Whether a plan searches anew as it acts, as a `KNR` with no planner of values does."""
    return getattr(model_class, "planner", False) is None


def count_draws(model_class: ModelClass, draws: int | None) -> int:
    """Return how many draws a choice rests on."""
    if draws is None:
        return 20 if searches(model_class) else 50 if is_slow(model_class) else 200
    return positive_integer(draws, "draws")


def count_steps(model: Any) -> int:
    """Return the horizon or, with none, the steps after which the discount leaves nothing."""
    return model.horizon or math.ceil(math.log(NEGLIGIBLE) / math.log(model.discount))


def sample(
    sampler: Sampler, target: Target, draws: int, rng: np.random.Generator
) -> Iterator[Drawn]:
    """Yield the draws of one fresh chain. Use each before taking the next."""
    model_class = sampler.posterior.model_class
    return (Drawn(draw, model_class) for draw in sampler.sample(target, draws, 1, rng))


def peek(draws: Iterator[Drawn], context: Any) -> tuple[bool, Iterator[Drawn]]:
    """Return whether the drawn models are tables, and the draws, with none used up."""
    first = next(draws)
    return isinstance(first.mdp(context), TableMDP), itertools.chain([first], draws)


def hold(draws: Iterable[Drawn], contexts: Sequence[Any]) -> list[list[TableMDP]]:
    """Return tables by context and draw, for as many draws as fit in memory."""
    held, entries = [], 0
    for drawn in draws:
        models = [drawn.mdp(context) for context in contexts]
        entries += (size := sum(map(_entries, models)))
        if size > LARGEST_HELD:
            raise ValueError(
                f"This needs drawn models as tables. One has {size:,} transitions, and the limit "
                f"is {LARGEST_HELD:,}. greedy_policy and evaluate have no such limit."
            )
        held.append([model.tabulate().copy() for model in models])
        if entries > HELD_ENTRIES and len(held) >= FEWEST_HELD:
            logger.warning(f"Only {len(held)} drawn models fit in memory, so no more are used.")
            break
    return [list(models) for models in zip(*held, strict=True)]


def _entries(model: FiniteMDP) -> int:
    if isinstance(model, TableMDP):
        return int(model.rows.start[-1])
    return model.allowed.size * model.n_states


def as_matrix(model: TableMDP) -> sparse.csr_array:
    """Return a copy of a model's transitions, with a last column for the end of the episode."""
    start, column, probability = model.rows
    used = slice(start[-1])
    parts = probability[used].copy(), column[used].astype(np.int32), start.astype(np.int32)
    return sparse.csr_array(parts, (len(start) - 1, model.n_states + 1))


def at_step(model: TableMDP, step: int) -> tuple[Rows, np.ndarray]:
    """Return the transitions and mean rewards of one step, by pair."""
    pairs, (start, column, probability) = model.allowed.size, model.rows
    row, cell = step * pairs % (len(start) - 1), step * pairs % len(model.R)
    return Rows(start[row : row + pairs + 1], column, probability), model.R[cell : cell + pairs]
