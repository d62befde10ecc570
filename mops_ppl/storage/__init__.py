"""Saved agents: one netCDF file of plain data, from which no code is ever run.

This package lies below the agent, so that ``agent.save`` can use it. `mops_ppl.loading` lies above,
and turns a `Saved` back into an agent. docs/file-formats.md gives the layout.
"""

from mops_ppl.storage.description import Description, build_class, builtin_classes, describe_class
from mops_ppl.storage.layout import Saved, read, write
from mops_ppl.storage.snapshot import snapshot

__all__ = [
    "Description",
    "Saved",
    "build_class",
    "builtin_classes",
    "describe_class",
    "read",
    "snapshot",
    "write",
]
