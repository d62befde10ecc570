"""Turn raw benchmark results into the tables and pictures of docs/benchmarks.md."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks.learning import SETTINGS
from benchmarks.problems import HELD_OUT, MAIN, SECOND

DOCS = Path(__file__).resolve().parents[1] / "docs"
LINES = {
    "practical": ("mops_ppl, defaults", "#0072b2", "-"),
    "PSRL default": ("PSRL, defaults", "#d55e00", "-"),
    "PSRL tuned": ("PSRL, tuned", "#e69f00", "--"),
}


def put(name, header, rows):
    """Print a table, and put it between the page's two `<!-- name -->` marks."""
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    print(table, end="\n\n", flush=True)
    page, mark = DOCS / "benchmarks.md", f"<!-- {name} -->"
    pattern, marked = f"{mark}.*{mark}", f"{mark}\n\n{table}\n\n{mark}"
    page.write_text(re.sub(pattern, marked, page.read_text("utf-8"), flags=re.S), "utf-8")


def regret(records):
    runs = pd.DataFrame(records)
    totals = runs.groupby(["problem", "setting"])["regret"]
    mean, error, worst = (totals.agg(how).unstack() for how in ("mean", "sem", "max"))

    def shown(problem, *settings):
        digits = int(mean.loc[problem, "practical"] < 100)
        return [
            f"{mean.loc[problem, s]:,.{digits}f} ± {error.loc[problem, s]:,.{digits}f}"
            for s in settings
        ]

    shares = mean[["PSRL default", "PSRL tuned"]].rdiv(mean["practical"], axis=0)
    shares["worst"] = worst["practical"] / mean["practical"]
    header = ["Problem", "mops_ppl", "PSRL", "Tuned PSRL", "Share of PSRL's", "Of tuned"]
    for name, problems in (("main", MAIN), ("second", SECOND), ("held-out", HELD_OUT)):
        rows = [
            [p, *shown(p, "practical", "PSRL default", "PSRL tuned")]
            + [f"{share:.2f}" for share in shares.loc[p]]
            for p in problems
        ]
        default, tuned, _ = gmean(shares.loc[list(problems)])
        rows.append(["**Geometric mean**", "", "", "", f"**{default:.2f}**", f"{tuned:.2f}", ""])
        put(name, [*header, "Worst seed / mean"], rows)
    _draw(runs, MAIN, DOCS / "images" / "regret_main.png")
    _draw(runs, SECOND, DOCS / "images" / "regret_second.png")


def ablation(records):
    mean = pd.DataFrame(records).groupby(["problem", "setting"])["regret"].mean().unstack()
    ratios = mean[list(SETTINGS)[1:]].div(mean["practical"], axis=0)
    rows = [[p, *(f"{x:.2f}" for x in ratios.loc[p])] for p in MAIN]
    for label, problems in (("Main four", MAIN), ("Second set", SECOND)):
        rows.append([f"**{label}**", *(f"{x:.2f}" for x in gmean(ratios.loc[list(problems)]))])
    acting = ["`redraw=False`", '`generator="q"`']
    put("ablation", ["Problem", *acting, "Hope alone", "Tilt alone", "Neither", "`paper`"], rows)


def stalls(records):
    runs = pd.DataFrame(records)
    stalled = runs[runs["regret"] > 3 * runs.groupby("problem")["regret"].transform("mean")]
    where = ", ".join(f"{n} on {name}" for name, n in stalled["problem"].value_counts().items())
    row = [f"{len(runs):,}", str(len(stalled)), where]
    put("stalls", ["Runs", "With over 3 times their problem's mean regret", "Where"], [row])


def _draw(runs, problems, path):
    columns = 4 if len(problems) == 4 else 3
    shape = len(problems) // columns, columns
    figure = Figure(figsize=(11, 0.5 + 2.5 * shape[0]), layout="constrained")
    axes = figure.subplots(*shape, squeeze=False)
    for ax, problem in zip(axes.flat, problems, strict=True):
        for setting, (label, colour, style) in LINES.items():
            chosen = runs[(runs["problem"] == problem) & (runs["setting"] == setting)]
            x, curves = [0, *chosen["curve_episodes"].iloc[0]], np.array([*chosen["curve"]])
            curves = np.pad(curves, ((0, 0), (1, 0)))
            mean, error = curves.mean(axis=0), curves.std(axis=0, ddof=1) / len(curves) ** 0.5
            ax.plot(x, mean, style, color=colour, label=label)
            ax.fill_between(x, mean - 2 * error, mean + 2 * error, color=colour, alpha=0.15, lw=0)
        ax.set(title=problem, xlabel="episode", ylim=(0, None))
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("cumulative regret")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def speed(records):
    runs = pd.DataFrame(records).set_index(["problem", "setting"])
    rate, bound = (
        (runs["episodes"] / runs[seconds]).groupby(level=[0, 1]).median().unstack()
        for seconds in ("cpu_seconds", "environment_seconds")
    )
    rows = []
    for p in MAIN:
        peer, ours = rate.loc[p, "PSRL default"], rate.loc[p, "practical"]
        ratios = (f"{x / peer:.1f}" for x in (ours, bound.loc[p, "practical"]))
        rows.append([p, f"{ours:,.0f}", f"{peer:,.0f}", *ratios])
    put("speed", ["Problem", "mops_ppl", "PSRL", "Ratio", "The environment alone"], rows)


def sampling(found):
    def row(measure, ours, theirs, unit, ratio):
        figures = (
            f"{found[name]:,.{0 if found[name] > 100 else 2}f}{unit}" for name in (ours, theirs)
        )
        return [measure, *figures, f"{found[ratio]:,.{0 if found[ratio] > 30 else 2}f}"]

    # fmt: off
    rows = [
        row("A round under a softmax prior (NUTS), against plain PyMC",
            "round_ms", "plain_round_ms", " ms", "round_speedup"),
        row("A round with a hyperprior on the concentration, against the default",
            "hyperprior_ms", "default_ms", " ms", "hyperprior_ratio"),
        row("Effective draws of `value` a second, against plain PyMC",
            "conjugate_ess_per_s", "plain_ess_per_s", "", "conjugate_speedup"),
        row('The same with `sampler="nuts"`',
            "nuts_ess_per_s", "plain_ess_per_s", "", "nuts_speedup"),
        row("`mops run` from cold caches, against plain PyMC's first sample",
            "cold_s", "plain_first_sample_s", " s", "cold_ratio"),
        row("`mops run` warm, against `import pymc`",
            "warm_s", "import_pymc_s", " s", "warm_ratio"),
        ["Tracking: p-value of the NUTS rounds' ranks among plain PyMC's draws",
         f"{found['tracking_p_value']:.2f}", "", ""],
    ]
    # fmt: on
    put("sampling", ["Measure", "mops_ppl", "Reference", "Ratio"], rows)
