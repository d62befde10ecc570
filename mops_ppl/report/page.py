"""The page around the report's sections: no script, and nothing fetched from anywhere."""

from html import escape
from importlib.resources import files

import xarray as xr

from mops_ppl.diagnostics import Finding, verdict
from mops_ppl.report import sections

# The first bytes of every report, by which `mops report` knows a file that it may replace.
OPENING = '<!doctype html>\n<html lang="en" data-generator="mops_ppl">\n'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render(result: xr.DataTree) -> str:
    """Return the report on a result of `diagnostics.summarise`, as one self-contained HTML page."""
    check_result(result)
    return compose(result, sections.run_picture(result))


def check_result(result: xr.DataTree) -> None:
    """Refuse anything that `diagnostics.summarise` did not make."""
    if not is_result(result):
        raise TypeError("A report needs the DataTree that diagnostics.summarise(agent) returns.")


def is_result(tree: object) -> bool:
    """Whether a tree has the groups that every stored result has."""
    needed = {"posterior", "sample_stats", "without_optimism", "concentration"}
    return isinstance(tree, xr.DataTree) and needed <= tree.children.keys()


def compose(result: xr.DataTree, run_picture: bytes | None) -> str:
    """Return the page, given `sections.run_picture`, which is also a file of its own."""
    judged, attrs = verdict(result), result.attrs
    subject = (
        f"MOPS report on {attrs['model_class']}. Episodes: {attrs['episodes']:,}. "
        f"Transitions: {attrs['transitions']:,}."
    )
    body = "\n".join(
        f"<section><h2>{title}</h2>\n{content}</section>"
        for title, content in sections.build(result, run_picture).items()
        if content
    )
    return f"""{OPENING}<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>MOPS report: {escape(judged.diagnosis)}</title>
<link rel="icon" href="data:,">
<style>
{files(__package__).joinpath("style.css").read_text(encoding="utf-8")}</style>
</head>
<body><main>
<h1>{escape(judged.headline)}</h1>
<p class="subject">{escape(subject)}</p>
<dl>{"".join(map(_finding, judged.findings))}</dl>
{body}
</main></body>
</html>
"""


def _finding(finding: Finding) -> str:
    advice = finding.advice and f"<p><b>What to do:</b> {escape(finding.advice)}</p>"
    return (
        f'<div class="finding {finding.status}"><dt>{escape(finding.question)}</dt>'
        f"<dd>{escape(finding.answer)}{advice}</dd></div>\n"
    )
