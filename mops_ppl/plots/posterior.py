"""The value, the weights of a finite class, and the three terms of the density."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mops_ppl.plots import progress, reading, style
from mops_ppl.posterior import POTENTIALS

COLOURS = {"with optimism": style.BLUE, "without optimism": style.ORANGE, "prior": "#bbbbbb"}
MAX_BARS = 10

Sample = tuple[np.ndarray, np.ndarray]  # values, and weights that sum to 1


def value(result: reading.Run, *, figure: Figure | None = None) -> Figure:
    """Plot `value` against V*: its interval during the run, and its final distribution.

    Parameters
    ----------
    result : Dataset or DataTree
        A run, a stored result, or what `sample_posterior` returns. Each panel is drawn if its
        data is there.
    figure : Figure, optional
        An empty figure to draw in, such as ``plt.figure(layout="constrained")``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.2, 0.8]], [[0.8, 0.2]]], horizon=1)
    >>> value(mops.MOPS(arms).sample_posterior(20, 1)).axes[0].get_xlabel()
    'value'
    """
    run, samples = reading.checkpoints(result), value_samples(result)
    if not (count := (run is not None) + bool(samples)):
        raise ValueError("This plot needs posterior draws, or the checkpoints of mops.run.")
    axes = style.panels(figure, [style.Margins()] * count, 2, 2.3)
    if run is not None:
        progress.value_over_time(axes[0], run)
    if samples:
        # The prior is often a hundred times as wide, and would leave the posterior one bin.
        final = {label: sample for label, sample in samples.items() if label != "prior"}
        _histograms(axes[-1], final, true_value(result))
    return style.figure_of(axes[0])


def value_samples(result: reading.Run) -> dict[str, Sample]:
    """Return `value` with optimism, without it and under the prior, where the result has them."""
    if (models := reading.group(result, "models")) is not None:
        return {label: (models["value"].values, p) for label, p in _weights(models).items()}
    groups = {**_samples(result), "prior": reading.group(result, "prior")}
    found = {label: x["value"].values.ravel() for label, x in groups.items() if x is not None}
    return {label: (x, np.full(len(x), 1 / len(x))) for label, x in found.items()}


def true_value(result: reading.Run) -> float | None:
    """Return V* averaged over the run's contexts, if it is known."""
    run = reading.checkpoints(result)
    if run is None or "true_value" not in run or not np.isfinite(run["true_value"][-1]):
        return None
    return float(run["true_value"][-1])


def weights(result: reading.Run, *, figure: Figure | None = None) -> Figure:
    """Plot a finite class's posterior weights during the run, and the largest at the end.

    Parameters
    ----------
    result : Dataset or DataTree
        A run of a finite class, or its stored result.
    figure : Figure, optional
        An empty figure to draw in, such as ``plt.figure(layout="constrained")``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.2, 0.8]], [[0.8, 0.2]]], horizon=1)
    >>> weights(mops.diagnostics.summarise(mops.MOPS(arms))).axes[0].get_ylabel()
    'model'
    """
    run, models = reading.checkpoints(result), reading.group(result, "models")
    recorded = run is not None and "probability" in run
    margins = [style.Margins(left=0.65, right=1.2, top=0.7)] * recorded
    if not (margins := margins + [style.Margins(left=1.1, top=0.7)] * (models is not None)):
        raise ValueError("Weights need a finite class: a run of one, or its diagnostics.summarise.")
    axes = style.panels(figure, margins, 2, 2.4)
    if run is not None and recorded:
        progress.weights_over_time(axes[0], run, 7)
    if models is not None:
        shown, ax = _leading(models), axes[-1]
        bars = _weights(shown)
        for place, (label, probability) in enumerate(bars.items()):
            rows = np.arange(len(probability)) + 0.27 * (place - (len(bars) - 1) / 2)
            ax.barh(rows, probability, 0.27, color=COLOURS[label], label=label)
        _name_models(ax, shown)
        style.describe(ax, "Final weights", "probability", "model")
        style.legend_on_top(ax, 2, 32)
    return style.figure_of(axes[0])


def terms(result: xr.DataTree, *, figure: Figure | None = None) -> Figure:
    """Plot the reward, transition and optimism terms of the log density.

    Each is shown against `value` over the draws, so a slope is that term's pull on the value. For
    a finite class, each leading model's terms are shown relative to the likeliest model's.

    Parameters
    ----------
    result : DataTree
        A stored result, or what `sample_posterior` returns.
    figure : Figure, optional
        An empty figure to draw in, such as ``plt.figure(layout="constrained")``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.2, 0.8]], [[0.8, 0.2]]], horizon=1)
    >>> len(terms(mops.MOPS(arms).sample_posterior(20, 1)).axes)
    3
    """
    models, samples = reading.group(result, "models"), _samples(result)
    if models is None and not samples:
        raise ValueError("This plot needs what sample_posterior or diagnostics.summarise returns.")
    axes = style.panels(figure, [style.Margins(left=0.85, right=0.15, top=0.7)] * 3, 3, 2.0)
    for ax, name in zip(axes, POTENTIALS, strict=True):
        if models is None:
            _scatter(ax, samples, name)
        else:
            _bars(ax, _leading(models), name)
    if models is None:
        style.legend_on_top(axes[0], 1, 32, markerscale=2.5)
        for ax in axes[1:]:
            ax.set_xlim(axes[0].get_xlim())
    return style.figure_of(axes[0])


def _samples(result: reading.Run) -> dict[str, xr.Dataset]:
    """Return draws of `value` and the terms, under a label that says if they include optimism."""
    posterior, stats = (reading.group(result, name) for name in ("posterior", "sample_stats"))
    if posterior is None or stats is None:
        return {}
    labels = "without optimism", "with optimism"
    samples = {label: reading.group(result, label.replace(" ", "_")) for label in labels}
    own = stats.assign(value=posterior["value"])
    samples["with optimism" if reading.includes_optimism(result) else "without optimism"] = own
    return {label: draws for label, draws in reversed(samples.items()) if draws is not None}


def _weights(models: xr.Dataset) -> dict[str, np.ndarray]:
    names = {"without optimism": "probability_without_optimism", "prior": "prior_probability"}
    if models["optimism"].any():
        names = {"with optimism": "probability", **names}
    return {label: models[name].values for label, name in names.items()}


def _histograms(ax: Axes, samples: dict[str, Sample], truth: float | None) -> None:
    # Heavy tails, as of a controller that is nearly unstable, would squeeze the rest into one bin.
    tails = (0.005, 0.995)
    ends = [np.quantile(x, tails, weights=p, method="inverted_cdf") for x, p in samples.values()]
    low, high = np.min(ends), np.max(ends)
    pad = 0.03 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * (abs(high) or 1)
    edges = np.linspace(low - pad, high + pad, 32)
    for place, (label, (x, p)) in enumerate(samples.items()):
        share = np.histogram(x, edges, weights=p)[0]
        look: dict[str, Any] = {"lw": 1.5, "zorder": 2} if place else {"fill": True, "alpha": 0.45}
        ax.stairs(share, edges, color=COLOURS[label], label=label, **look)
    if truth is not None:
        ax.axvline(truth, ls="--", color=style.RED, label="true V*")
    style.describe(ax, "Final posterior of value", "value", "probability")
    style.legend_on_top(ax)


def _scatter(ax: Axes, samples: dict[str, xr.Dataset], name: str) -> None:
    main = next(iter(samples.values()))[name].values
    for label, draws in samples.items():
        if name in draws:
            # Each has its own mean, since optimism may change a term by a large constant.
            x, y = draws["value"].values.ravel(), (draws[name] - draws[name].mean()).values.ravel()
            # A few far values would squeeze the rest into a line.
            usual = np.argsort(x)[len(x) // 100 : len(x) - len(x) // 100]
            shown = usual[style.thin(len(usual))]
            ax.plot(x[shown], y[shown], ".", ms=3, alpha=0.5, color=COLOURS[label], label=label)
    ax.locator_params(axis="x", nbins=4)
    style.describe(ax, f"{name}: sd {main.std():,.3g}", "value", "nats above the mean", pad=32)


def _bars(ax: Axes, shown: xr.Dataset, name: str) -> None:
    gaps = shown[name].values - shown[name].values[0]
    ax.barh(np.arange(len(gaps)), np.where(np.isfinite(gaps), gaps, 0), 0.7, color=style.BLUE)
    for row in np.flatnonzero(~np.isfinite(gaps)):
        place = ax.get_yaxis_transform()
        ax.text(0.03, float(row), "ruled out", c=style.RED, va="center", size=8.5, transform=place)
    ax.axvline(0, color=style.GREY, lw=0.6)
    if not gaps[np.isfinite(gaps)].round(9).any():
        ax.set_xlim(-1, 1)
    _name_models(ax, shown)
    ax.locator_params(axis="x", nbins=4)
    style.describe(
        ax, name, f"nats above model {style.plain(shown['model'].values[0], 7)}", "model"
    )


def _leading(models: xr.Dataset) -> xr.Dataset:
    """Return the likeliest model, then those that lead with optimism or without it."""
    weight = np.maximum(models["probability"], models["probability_without_optimism"])
    # Weights that have underflowed to 0 are still told apart by their fit.
    fit = (models["reward"] + models["transition"]).values
    likeliest = np.arange(len(fit)) == models["probability"].values.argmax()
    return models.isel(model=np.lexsort((-fit, -np.asarray(weight), ~likeliest))[:MAX_BARS])


def _name_models(ax: Axes, shown: xr.Dataset) -> None:
    labels = [style.plain(model, 7) for model in shown["model"].values]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
