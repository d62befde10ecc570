"""One self-contained HTML page about a stored result, and the files that go with it."""

from mops_ppl.report.files import read_result, rebuild, write_outputs
from mops_ppl.report.page import render

__all__ = ["read_result", "rebuild", "render", "write_outputs"]
