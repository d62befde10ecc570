"""The symbolic terms agree with `predict` and `plan`, and their gradients with their values."""

import copy

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from mops_ppl.classes.base import Parameters
from mops_ppl.testing.trial import Broken, Trial, require

ROWS = 60
DIFFERENTIATED = ("squared_error", "log_likelihood", "value")
STEPS = (1e-5, 1e-3, 1e-7)


def check_terms(trial: Trial) -> str:
    """Compare the terms, which see statistics, with sums over the rows themselves."""
    model_class = trial.model_class
    episodes = trial.episodes(trial.models[0], ROWS, noise=0.3)
    episodes = episodes._replace(keep=trial.rng.random(len(episodes.step)) < 0.8)
    data, kept, half = trial.data(episodes), episodes.kept(), len(episodes.length) // 2
    for model in trial.models[:3]:
        terms, (mean, log_p) = trial.terms(model, data), model_class.predict(model, kept)
        sums = {
            "count": (len(kept.step), "the number of rows"),
            "squared_error": (np.sum((mean - kept.reward) ** 2), "the sum of (R - r)^2"),
            "log_likelihood": (log_p.sum(), "the sum of log P"),
        }
        for name, (expected, what) in sums.items():
            found = getattr(terms, name).sum()
            require(
                np.isclose(found, expected, rtol=1e-6, atol=1e-8),
                f"terms() gives {name} = {found:.8g}, but {what} from predict() is "
                f"{expected:.8g}. Both must cover just the rows whose `keep` is true, and "
                "terms() may drop no constant.",
            )

    statistics = model_class.statistics()
    statistics.update(episodes.between(0, half))
    snapshot = copy.deepcopy(statistics)
    before = copy.deepcopy(snapshot.data())
    for start in range(half, len(episodes.length)):
        statistics.update(episodes.between(start, start + 1))
    for name, values in data.items():
        require(
            np.array_equal(statistics.data()[name], values),
            f"The statistic {name!r} depends on how episodes are split into updates, so a saved "
            "run would not resume exactly. Add rows one at a time, in order.",
        )
        require(
            np.array_equal(snapshot.data()[name], before[name]),
            f"Updating the statistics changed {name!r} in a deep copy of them.",
        )
    return f"the terms match predict() on {len(kept.step)} transitions"


def check_gradient(trial: Trial) -> str:
    """Compare directional derivatives with finite differences, one parameter at a time."""
    symbols = {k: x for k, x in trial.symbols[0].items() if x.dtype.startswith("float")}
    if not symbols:
        return "no parameter is continuous"
    slopes = []
    for term in DIFFERENTIATED:
        total = pt.sum(getattr(trial.graph, term))
        try:
            slopes += pytensor.grad(total, list(symbols.values()), disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise Broken(f"{term} has no gradient, which NUTS needs.") from error
    gradient, worst = trial.function(slopes), 0.0
    for first, second in zip(trial.models[:2], trial.models[2:4], strict=True):
        # Between two draws from the prior, a point keeps to a simplex or a range, and stays
        # clear of its edges.
        point = first | {name: 0.7 * first[name] + 0.3 * second[name] for name in symbols}
        data = trial.data(trial.episodes(point, ROWS, noise=0.3))
        found = gradient(point, data)
        for place, name in enumerate(symbols):
            direction, own = second[name] - first[name], found[place :: len(symbols)]
            for term, slope in zip(DIFFERENTIATED, own, strict=True):
                require(
                    np.isfinite(slope),
                    f"The gradient of {term} in {name!r} is not finite. A common cause is "
                    "0 * log(0): mask the argument of the logarithm, not its result.",
                )
            parts = [np.ravel(slope * direction) for slope in own]
            worst = max(worst, _compare(trial, point, data, name, direction, np.array(parts)))
    return f"the gradients match finite differences to {worst:.1g}"


def _compare(
    trial: Trial,
    point: Parameters,
    data: Parameters,
    name: str,
    direction: np.ndarray,
    parts: np.ndarray,
) -> float:
    """Return the largest relative error of the slopes, given as (term, entry) summands."""

    def totals(step: float) -> np.ndarray:
        terms = trial.terms({**point, name: point[name] + step * direction}, data)
        return np.array([getattr(terms, term).sum() for term in DIFFERENTIATED], float)

    slopes, scale = parts.sum(axis=1), np.linalg.norm(parts, axis=1)
    allowed = np.array([1e-4, 1e-4, max(trial.tolerance, 1e-4)])
    errors, shown = np.full(3, np.inf), None
    # A change of policy inside one step spoils that difference, so other steps get a say.
    for step in STEPS:
        up, down = totals(step), totals(-step)
        difference = (up - down) / (2 * step)
        shown = difference if shown is None else shown
        excess = np.abs(difference - slopes) - 1e-14 * (1 + np.abs(up)) / step
        size = np.maximum(np.maximum(scale, np.abs(difference)), 1e-300)
        errors = np.fmin(errors, np.maximum(excess, 0) / size)
        if (errors <= allowed).all():
            return float(errors.max())
    assert shown is not None
    wrong = int(np.argmax(errors > allowed))
    hint = " `pt.max` gives its whole gradient to each of several tied actions." * (wrong == 2)
    raise Broken(
        f"Along a direction in {name!r}, the gradient of {DIFFERENTIATED[wrong]} gives a slope of "
        f"{slopes[wrong]:.6g}, but finite differences give {shown[wrong]:.6g}.{hint}"
    )
