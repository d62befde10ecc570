"""The pages in headless Chromium: at desktop and phone width, light and dark."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import xarray as xr

from mops_ppl import report
from mops_ppl.report import sweep
from tests.stored_results import stored

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="There is no chromium on PATH.")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# A report allows no script, so it is measured from a page that holds it in frames.
MEASURE = """<meta charset="utf-8"><meta name="color-scheme" content="light dark">
<script>onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(frame => {
    const inner = frame.contentWindow, all = s => [...inner.document.querySelectorAll(s)];
    const style = inner.getComputedStyle(inner.document.body);
    return {
      name: frame.name, width: inner.innerWidth, paper: style.backgroundColor, ink: style.color,
      content: inner.document.documentElement.scrollWidth,
      hidden: all(".scroll").filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText),
      broken: all("tbody th").filter(e => {
        const range = new Range();
        range.selectNodeContents(e);
        return /^\\w{1,12}$/.test(e.innerText) && range.getClientRects().length > 1;
      }).filter(e => !e.closest(".long-names")).map(e => e.innerText),
      images: all("img").map(e => ({
        right: e.getBoundingClientRect().right, scale: e.clientWidth / e.naturalWidth,
        filter: inner.getComputedStyle(e).filter,
      })),
    };
  });
  document.body.textContent = "FOUND" + JSON.stringify(found) + "FOUND";
}</script>"""


@pytest.fixture(scope="module")
def pages():
    with xr.open_dataset(Path(__file__).with_name("version_1_sweep.nc")) as swept:
        kinds = {kind: report.render(stored(kind)) for kind in ("lake", "cart")}
        return kinds | {"sweep": sweep.render(swept.load())}


@pytest.mark.parametrize("dark", [False, True])
def test_nothing_is_hidden_or_too_small(dark, pages, tmp_path):
    frames = (
        f'<iframe name="{name}" width="{width}" height="800" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in (390, 1280)
    )
    (outer := tmp_path / "frames.html").write_text(
        MEASURE + "".join(frames),
        encoding="utf-8",
    )
    options = (
        f"--user-data-dir={tmp_path}",
        f"--blink-settings=preferredColorScheme={int(not dark)}",
    )
    command = [CHROMIUM, *FLAGS, *options, "--dump-dom", outer.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    found = json.loads(html.unescape(dom.split("FOUND")[-2]))
    assert [page["width"] for page in found] == [390, 1280] * 3
    for page in found:
        assert page["content"] <= page["width"], page["name"]
        assert not page["hidden"]
        assert not page["broken"]  # no short word is split between lines
        paper, ink = (int(re.search(r"\d+", page[part])[0]) for part in ("paper", "ink"))
        assert (ink - paper if dark else paper - ink) > 200
        assert len(page["images"]) >= 2
        for image in page["images"]:
            assert image["right"] <= page["width"]
            assert 0.5 < image["scale"] < 1  # the smallest text is then 9 pixels or more
            assert ("invert" in image["filter"]) == dark
