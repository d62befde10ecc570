"""The report: one page that opens with its verdict, fetches nothing, and can be rebuilt."""

import base64
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mops_ppl import report
from mops_ppl.cli import main
from mops_ppl.diagnostics import verdict
from mops_ppl.report import sections
from tests.stored_results import HOSTILE, stored

PLAIN_TAGS = {
    *("html", "head", "meta", "title", "link", "style", "body", "main", "section", "div", "p", "b"),
    *("h1", "h2", "dl", "dt", "dd", "ul", "li", "code", "figure", "img", "figcaption"),
    *("table", "caption", "thead", "tbody", "tr", "th", "td"),
}
ALWAYS = {"The verdict", "Value", "The three terms of the density", "Settings"}
RUN = {"The policy", "The run", "Concentration", "Checks of fit"}
TRUTH, MAPS = {"Where the regret comes from"}, {"Uncertainty by state and action"}
SECTIONS = {
    "lake": ALWAYS | RUN | TRUTH | MAPS | {"Parameters"},
    "finite": ALWAYS | RUN | TRUTH | MAPS | {"Weights of the models"},
    "cart": ALWAYS | RUN | TRUTH | {"Parameters"},
    "blackjack": ALWAYS | RUN | MAPS | {"Parameters"},
    "labelled": ALWAYS | MAPS | {"Parameters", "Checks of fit", "The policy"},
    "untold": ALWAYS | {"Parameters"},
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.tags[-1][0], data))

    def under(self, *tags):
        return [text for tag, text in self.texts if tag in tags]


@pytest.fixture
def folder(tmp_path):
    report.write_outputs(stored("finite"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", SECTIONS)
def test_it_opens_with_the_verdict_and_needs_no_other_file(kind):
    page, judged = Page(report.render(stored(kind))), verdict(stored(kind))
    assert page.under("h1", "h2")[0] == judged.headline
    assert page.under("dd") == [finding.answer for finding in judged.findings]
    checked = {"Estimates beside the data"} if "estimates" in stored(kind).children else set()
    assert set(page.under("h2")) == SECTIONS[kind] | checked
    assert page.under("h2")[0] == ("The verdict" if kind == "untold" else "The policy")
    assert {tag for tag, _ in page.tags} <= PLAIN_TAGS
    for tag, attrs in page.tags:
        assert attrs.get("href", "data:").startswith("data:")
        if tag == "img":
            picture = base64.b64decode(attrs["src"].removeprefix("data:image/png;base64,"))
            assert picture.startswith(b"\x89PNG")
            assert attrs["alt"]
    assert not re.search(r"\b(nan|inf)\b", " ".join(page.under("dd", "td")))


def test_users_text_stays_text():
    result = stored("labelled").copy()
    for name in (
        "model_class",
        "source",
        "command",
        "sampler",
        "approximation",
        "sampling_problems",
    ):
        result.attrs[name] = HOSTILE[0]
    html = report.render(result)
    assert not any(text in html for text in (HOSTILE[0], HOSTILE[2], "<b>c"))
    page = Page(html)
    assert {*HOSTILE, "<b>c"} <= set(page.under("th"))
    assert HOSTILE[0] in page.under("td")


def test_the_command_rebuilds_the_same_page(folder, capsys):
    page = folder / "report.html"
    first = page.read_bytes()
    page.unlink()
    assert main(["report", str(folder)]) == 0
    assert page.read_bytes() == first
    assert str(page) in capsys.readouterr().out
    assert main(["report", str(folder / "result.nc"), "--out", str(folder / "new/r.html")]) == 0
    assert (folder / "new/r.html").read_bytes() == first


def test_a_result_without_a_run_removes_the_earlier_picture(folder):
    assert (folder / "regret.png").read_bytes().startswith(b"\x89PNG")
    paths = report.write_outputs(stored("untold"), folder)
    assert (
        sorted(folder.iterdir()) == sorted(paths) == [folder / "report.html", folder / "result.nc"]
    )


def test_bad_files_are_named_and_nothing_is_lost(folder, capsys):
    (folder / "cut.nc").write_bytes((folder / "result.nc").read_bytes()[:5000])
    (folder / "notes.txt").write_text("mine")
    xr.Dataset({"x": 1}).to_netcdf(folder / "other.nc")
    bare = stored("finite").copy()
    bare.attrs = {}
    bare.to_netcdf(folder / "bare.nc")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for arguments, message in [
        (["absent.nc"], "There is no file"),
        (["cut.nc"], "cut short"),
        (["notes.txt"], "no netCDF file"),
        (["other.nc"], "no stored result"),
        (["bare.nc"], "incomplete result"),
        (["result.nc", "notes.txt"], "is no MOPS report"),
        (["result.nc", "result.nc"], "is no MOPS report"),
    ]:
        source, *out = (str(folder / name) for name in arguments)
        assert main(["report", source, *(f"--out={path}" for path in out)]) == 1
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_only_a_stored_result_has_a_report():
    with pytest.raises(TypeError, match="summarise"):
        report.render(stored("finite")["run"].to_dataset())


@pytest.mark.parametrize(
    ("regret", "shape", "status"),
    [
        (1 / np.arange(1, 101), "flattens", "good"),
        (np.ones(100), "has not flattened", "bad"),
        (np.append(np.full(10, 2), np.ones(90)), "has not flattened", "bad"),
        (1 + 3 * np.exp(-np.arange(100) / 30), "bends, but still rises", "good"),
        (np.zeros(100), "is flat", "good"),
    ],
)
def test_the_caption_agrees_with_the_curve_and_the_verdict(regret, shape, status):
    result = stored("finite").copy()
    result["run"] = result["run"].to_dataset().assign(regret=("episode", regret * 1.0))
    assert f"The curve {shape}:" in sections._run(result)
    assert verdict(result).finding("learning").status == status


@pytest.mark.parametrize(
    ("name", "words"),
    [("result", "stored draws include optimism"), ("sweep", "3 seeds · 10 episodes each")],
)
def test_files_of_version_1_render(name, words, tmp_path):
    # mops_ppl 0.1.0 wrote both, for RiverSwim.
    page = report.rebuild(Path(__file__).with_name(f"version_1_{name}.nc"), tmp_path)
    assert words in page.read_text(encoding="utf-8")
