"""Run seeds x settings x priors, here or on a Dask cluster, and compare the results."""

import lazy_loader

# Lazy, so that a worker process imports only the module that holds its job.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
