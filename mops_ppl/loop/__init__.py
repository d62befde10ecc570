"""Run an agent in a Gymnasium environment."""

from mops_ppl.loop.run import run

__all__ = ["run"]
