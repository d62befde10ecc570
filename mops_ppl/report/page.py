"""The report's content."""

import base64

import xarray as xr

from mops_ppl import plots
from mops_ppl.plots.style import png


def run_figure(result: xr.DataTree) -> bytes | None:
    """Return a PNG of regret, or of returns if the truth is unknown, or None without a run."""
    if "run" not in result.children or not result["run"].sizes.get("episode"):
        return None
    return png((plots.regret if "regret" in result["run"] else plots.returns)(result))


def render(result: xr.DataTree) -> str:
    """Return the report on a result of `diagnostics.summarise`, as HTML."""
    body = f"<p>Mean of value: {float(result['posterior']['value'].mean()):.4g}</p>"
    if picture := run_figure(result):
        body += f'<img src="data:image/png;base64,{base64.b64encode(picture).decode()}">'
    return f"<!doctype html><meta charset=utf-8><title>MOPS report</title>{body}"
