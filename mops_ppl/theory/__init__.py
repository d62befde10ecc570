"""The paper's quantities. They are stated for returns in [0, 1], and tables are scaled to that."""

from mops_ppl.diagnostics.truth import Tables, bellman_error, hellinger_loss, regret_split
from mops_ppl.presets import decoupling_bound, optimism_rule
from mops_ppl.theory.bounds import best_optimism, learning_bound, regret_bound
from mops_ppl.theory.coefficient import decoupling
from mops_ppl.theory.dimension import effective_dimension
from mops_ppl.theory.guarantees import Guarantee, guarantee, omega
from mops_ppl.theory.structure import occupancy_bound, witness_rank

__all__ = [
    "Guarantee",
    "Tables",
    "bellman_error",
    "best_optimism",
    "decoupling",
    "decoupling_bound",
    "effective_dimension",
    "guarantee",
    "hellinger_loss",
    "learning_bound",
    "occupancy_bound",
    "omega",
    "optimism_rule",
    "regret_bound",
    "regret_split",
    "witness_rank",
]
