"""Model-based Optimistic Posterior Sampling on PyMC and ArviZ."""
