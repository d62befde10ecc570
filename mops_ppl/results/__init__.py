"""Posterior draws as an ArviZ `DataTree`."""

from mops_ppl.results.build import sample_posterior

__all__ = ["sample_posterior"]
