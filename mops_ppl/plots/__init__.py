"""Plots of runs and of stored results. Each returns a matplotlib figure."""

from mops_ppl.plots.runs import regret, returns

__all__ = ["regret", "returns"]
