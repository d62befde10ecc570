"""`ask` and `tell` over HTTP, for an environment in another process or language."""

from mops_ppl.service.server import serve

__all__ = ["serve"]
