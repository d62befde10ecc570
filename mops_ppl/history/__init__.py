"""What the agent has seen: transitions, contexts and sufficient statistics."""

from mops_ppl.history.counts import Counts
from mops_ppl.history.episodes import Episodes, History, Statistics
from mops_ppl.history.table import Layout, read_table

__all__ = ["Counts", "Episodes", "History", "Layout", "Statistics", "read_table"]
