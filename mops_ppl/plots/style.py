"""What the plots share. Nothing here touches pyplot or rcParams, so threads may draw at once."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

WIDTH = 9.0  # inches
DPI = 130
# The palette of Okabe and Ito, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
BLUE, RED, GREEN, PINK, ORANGE = PALETTE[:5]
INK, GREY, FAINT = "#222222", "#777777", "#e6e6e6"
MAX_POINTS = 500
# A fixed y spares matplotlib a search through every tick label at each draw.
_TITLE: dict[str, Any] = {"loc": "left", "size": 10, "weight": "bold", "color": INK, "y": 1.0}


class Plot(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    """Return a figure as the content of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def panel(ax: Axes | None, height: float = 3.6) -> Axes:
    """Return the caller's axes, or those of a new figure."""
    return panels(None, 1, 1, height)[0] if ax is None else ax


def panels(figure: Figure | None, count: int, columns: int, height: float) -> list[Axes]:
    """Add `count` axes in rows of `columns`, to a new figure with `height` inches a row."""
    rows = -(-count // columns)
    if figure is None:
        figure = Plot(figsize=(WIDTH, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[index]) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(color=GREY, labelsize=8.5)
        ax.locator_params(nbins=5)
    return axes


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure that holds some axes."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def describe(ax: Axes, title: str, x: str = "", y: str = "") -> None:
    """Set the title and the names of the axes."""
    ax.set_title(title, **_TITLE)
    ax.set_xlabel(x, fontsize=9)
    ax.set_ylabel(y, fontsize=9)


def legend(ax: Axes, outside: bool = False, **options: Any) -> None:
    """Add a legend, inside the axes or to their right."""
    if outside:
        options = {"loc": "upper left", "bbox_to_anchor": (1, 1), **options}
    ax.legend(fontsize=8.5, title_fontsize=8.5, frameon=False, **options)


def legend_on_top(ax: Axes, **options: Any) -> None:
    """Put the legend between the title and the axes, where it cannot hide any data."""
    count = len(ax.get_legend_handles_labels()[0])
    grid = ax.get_gridspec()
    columns = 2 if grid is not None and grid.ncols > 2 else 4
    tight = {"borderaxespad": 0.1, "borderpad": 0, "handlelength": 1.3, "handletextpad": 0.4}
    options = {"columnspacing": 0.9, "labelspacing": 0.2, **tight, **options}
    legend(ax, loc="lower left", bbox_to_anchor=(0, 1.01), ncols=min(count, columns), **options)
    title = ax.get_title("left")
    ax.set_title(title, **_TITLE, pad=32 if columns == 2 else 20)


def plain(label: Any, limit: int = 40) -> str:
    """Return a user's label on one line, cut to `limit` and safe from being read as mathtext."""
    text = " ".join((f"{label:g}" if isinstance(label, float) else str(label)).split())
    if len(text) > limit:
        text = text[: limit // 2] + "…" + text[len(text) + limit // 2 + 1 - limit :]
    return text.replace("$", r"\$")


def thin(length: int) -> np.ndarray:
    """Return at most `MAX_POINTS` evenly spread indices, with the first and the last."""
    return np.linspace(0, length - 1, min(length, MAX_POINTS)).round().astype(int)


def plain_ticks(axis: Axis) -> None:
    """Write ticks as plain numbers. The default for log scales is mathtext, which is slow."""
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1000 else f"{x:g}"))
    axis.set_minor_locator(NullLocator())


def count_ticks(axis: Axis) -> None:
    """Put ticks on whole numbers."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    plain_ticks(axis)


def episode_axis(ax: Axes, last: int, most: int = 6) -> None:
    """Make the x axis logarithmic in the number of episodes, with a place for 0, the prior."""
    ax.set_xscale("symlog", linthresh=1, linscale=0.4)
    powers = [10**k for k in range(len(str(last)))]
    ax.set_xticks([0, *powers[:: -(-len(powers) // (most + 1))]])
    plain_ticks(ax.xaxis)


def log_y(ax: Axes) -> None:
    """Make the y axis logarithmic, over one to six decades so that it has ticks to read."""
    low, high = ax.dataLim.intervaly
    ax.set_yscale("log")
    ax.set_ylim(min(max(low, high * 1e-6) / 1.3, high / 10), high * 1.3)
    plain_ticks(ax.yaxis)
