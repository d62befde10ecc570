"""Logged transitions, from CSV or Parquet. Reading them needs no PyMC.

`files` finds the cells, `cells` gives them meaning and `read` checks the episodes. `fit` and
`policy` go on to an agent and its policy table.
"""

from mops_ppl.logs.read import read_log

__all__ = ["read_log"]
