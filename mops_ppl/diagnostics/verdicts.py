"""A plain answer: is it learning, has the posterior concentrated, can the sampler be trusted?

Sizes are judged against a *scale* of the problem: the posterior mean of `value`, in absolute terms,
or where that is near 0, a share of the spread of recent returns. No stated range enters.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from mops_ppl.diagnostics.estimates import TOO_NARROW, WELL_VISITED
from mops_ppl.diagnostics.runs import has_regret
from mops_ppl.display import interval, rounded
from mops_ppl.results.checks import advise

Status = Literal["good", "bad", "unknown"]

NARROW, NEGLIGIBLE = 0.1, 0.05  # shares of the scale
# An sd of `NARROW` times this share of the returns' spread takes about 1,000 episodes.
SPREAD_SHARE = 0.3
INTERVAL_SDS = 3.29  # the width of a normal's 90% interval
# The optimism weight times its shift is the symmetric Kullback-Leibler divergence between the
# posteriors with and without it. For a normal posterior, 9 is a shift of three sds.
MAX_DIVERGENCE = 9.0
FEWEST_EPISODES = 20


class Finding(NamedTuple):
    """The answer to one question.

    Attributes
    ----------
    topic : {"learning", "concentration", "fit", "estimates", "optimism", "sampler"}
    question : str
    status : {"good", "bad", "unknown"}
    answer : str
        With its evidence.
    advice : str
        What to do. Empty unless the status is "bad".

    Examples
    --------
    >>> Finding("fit", "Does the model fit?", "unknown", "There is no data yet.").status
    'unknown'
    """

    topic: str
    question: str
    status: Status
    answer: str
    advice: str = ""


class Verdict(NamedTuple):
    """What a stored result shows. ``str(verdict)`` is plain text.

    Attributes
    ----------
    diagnosis : str
        The first that applies of "misspecified", "too much optimism", "unreliable sampler",
        "wrong estimates", "too few data" and "not learning", or else "healthy". Each can cause
        those after it.
    headline : str
    findings : tuple of Finding

    Examples
    --------
    >>> fit = Finding("fit", "Does the model fit?", "good", "Yes.")
    >>> found = Verdict("healthy", "Healthy.", (fit,))
    >>> print(found)
    Healthy.
    - Does the model fit? Yes.
    >>> found.finding("fit").status
    'good'
    """

    diagnosis: str
    headline: str
    findings: tuple[Finding, ...]

    def finding(self, topic: str) -> Finding:
        """Return the finding on a topic.

        Parameters
        ----------
        topic : str

        Returns
        -------
        Finding
        """
        return {finding.topic: finding for finding in self.findings}[topic]

    def __str__(self) -> str:
        lines = [f"{f.question} {f.answer} {f.advice}".rstrip() for f in self.findings]
        return "\n".join([self.headline, *(f"- {line}" for line in lines)])


_QUESTIONS = {
    "learning": "Is it learning?",
    "concentration": "Has the posterior concentrated?",
    "fit": "Does the class fit the data?",
    "estimates": "Do the estimates agree with the data?",
    "optimism": "Is optimism in proportion?",
    "sampler": "Can the sampler be trusted?",
}
_DIAGNOSES = {
    "fit": ("misspecified", "Misspecified: no plausible model of the class explains the data."),
    "optimism": (
        "too much optimism",
        "Too much optimism: it keeps up models that the data refute.",
    ),
    "sampler": (
        "unreliable sampler",
        "Unreliable sampler: the draws may not follow the posterior.",
    ),
    "estimates": ("wrong estimates", "Wrong estimates: the posterior overrules plentiful data."),
    "concentration": ("too few data", "Too few data: the posterior has not concentrated yet."),
    "learning": ("not learning", "Not learning: the posterior is narrow, but play is still poor."),
}
_FIT_ADVICE = {
    "step": "If the dynamics differ by step, give the class tables per step.",
    "previous state": "If the state leaves out something that matters, add that to it.",
    "episode": "If the environment changed during the run, learn from the later episodes alone.",
}

Answer = tuple[Status, str] | tuple[Status, str, str]


def verdict(result: xr.DataTree) -> Verdict:
    """Judge a result: is all well, and if not, why?

    Parameters
    ----------
    result : xarray.DataTree
        From `summarise`, fresh or read back from netCDF.

    Returns
    -------
    Verdict

    Examples
    --------
    >>> import mops_ppl as mops
    >>> judged = verdict(mops.diagnostics.summarise(mops.MOPS(mops.Tabular(2, 2, 2)), draws=5))
    >>> judged.diagnosis, judged.finding("fit").status
    ('too few data', 'unknown')
    """
    if not (isinstance(result, xr.DataTree) and "concentration" in result.children):
        raise TypeError("verdict needs the DataTree that mops_ppl.diagnostics.summarise returns.")
    now = {str(name): float(x) for name, x in result["concentration"].dataset.items()}
    scale = max(abs(now["value_mean"]), SPREAD_SHARE * _return_spread(result), 1e-12)
    answers = {
        "learning": _learning(result, now, scale),
        "concentration": _concentration(result, now, scale),
        "fit": _fit(result),
        "estimates": _estimates(result),
        "optimism": _optimism(result, now, scale),
        "sampler": _sampler(result),
    }
    faults = [answers[topic][0] for topic in ("fit", "estimates", "optimism")]
    if answers["learning"][0] == "bad" and "bad" in faults:
        # The usual advice, to run longer or raise optimism, would make things worse.
        answers["learning"] = "bad", answers["learning"][1], "Mend the fault below first."
    findings = tuple(Finding(topic, _QUESTIONS[topic], *answers[topic]) for topic in _QUESTIONS)
    for topic, (diagnosis, headline) in _DIAGNOSES.items():
        if answers[topic][0] == "bad":
            if topic == "concentration" and answers["learning"][0] == "good":
                headline = "Too few data: it is learning, but the posterior is still wide."
            return Verdict(diagnosis, headline, findings)
    return Verdict(
        "healthy", "Healthy: the posterior has concentrated, and no check fails.", findings
    )


def _return_spread(result: xr.DataTree) -> float:
    # Results of version 0.1 have only the sd, which one huge reward can inflate.
    return float(result.attrs.get("return_spread", result.attrs["return_sd"]))


def _learning(result: xr.DataTree, now: dict[str, float], scale: float) -> Answer:
    if "run" not in result.children:
        return "unknown", "There is no run to judge."
    run = result["run"].dataset
    if (n := run.sizes["episode"]) < FEWEST_EPISODES:
        return "unknown", f"{n} episodes are too few to show a trend."
    known = has_regret(run)
    change = trend(run["regret" if known else "episode_return"].values)
    if known:
        best = max(abs(float(run["optimal_value"].mean())), _return_spread(result))
        if change.late.mean() <= NEGLIGIBLE * best:
            return "good", f"Yes, its play is close to the best. Mean regret {change.words}"
        if change.falls and change.stalls:
            answer = f"No longer. Mean regret {change.words} That is no less than mid-run."
            return "bad", answer, _STALLED
        if change.falls:
            return "good", f"Yes. Mean regret {change.words}"
        return "bad", f"Not visibly. Mean regret {change.words}", _STALLED
    returns, late = f"The mean return {change.words}", change.late
    comparable = result.attrs["preset"] != "paper" and not run.attrs.get("continuing")
    if comparable and not _doubt(now, scale):
        slack = NEGLIGIBLE * scale + 2 * late.std(ddof=1) / math.sqrt(len(late))
        if late.mean() >= now["value_mean"] - slack:
            return "good", f"Yes, it earns what its posterior says is best. {returns}"
    if change.rises:
        return "good", f"Yes. {returns}"
    return "unknown", f"Regret is unknown, and there is no clear trend. {returns}"


class Trend(NamedTuple):
    """The end of a series against its start."""

    late: np.ndarray
    falls: bool
    rises: bool
    stalls: bool
    words: str


def trend(series: np.ndarray) -> Trend:
    """Compare the last quarter of a series over episodes with its first twentieth."""
    early, late = series[: max(len(series) // 20, 10)], series[-(len(series) // 4) :]
    error = math.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late))
    words = (
        f"went from {rounded(early.mean())} in the first {len(early):,} episodes to "
        f"{rounded(late.mean())} in the last {len(late):,}."
    )
    fall = early.mean() - late.mean()
    middle = series[len(series) // 4 : len(series) // 2]
    noise = math.sqrt(middle.var() / len(middle) + late.var() / len(late))
    stalls = late.mean() - 2 * noise > 0.9 * middle.mean()
    return Trend(late, fall > max(2 * error, early.mean() / 3), -fall > 3 * error, stalls, words)


_STALLED = (
    "Run more episodes. If the posterior is already narrow, the prior may rule out the better "
    "policies: widen it, or raise optimism."
)


def _doubt(now: dict[str, float], scale: float) -> str:
    """Return the first way in which the posterior is still wide, or "" if there is none."""
    # The sd gets more room, since one rare draw can find a fortune in an untried pair.
    spread = (now["value_high"] - now["value_low"]) / INTERVAL_SDS
    if spread > NARROW * scale:
        return "the interval of value is wide"
    if now["value_sd"] > 1.5 * NARROW * scale:
        return "some draws of value lie far from the rest"
    if now.get("policy_gap", 0.0) > NARROW * scale:
        return "the draws disagree on what to do"
    if now["optimism_shift"] - 2 * now["optimism_shift_se"] > 5 * NARROW * scale:
        return "optimism still finds models that are worth far more"
    return ""


def _concentration(result: xr.DataTree, now: dict[str, float], scale: float) -> Answer:
    estimate = interval(now["value_mean"], now["value_low"], now["value_high"])
    evidence = (
        f"Without optimism, value is {estimate}, as a mean and a 90% interval. Its sd is "
        f"{rounded(now['value_sd'], 2)}."
    )
    if "policy_gap" in now:
        evidence += f" One draw's policy loses {rounded(now['policy_gap'], 2)} in another draw."
    if approximation := result.attrs["approximation"]:
        evidence += f" ({approximation.rstrip('.')}.)"
    doubt = _doubt(now, scale) if result.attrs["transitions"] else "there are no transitions"
    if not doubt:
        return "good", f"Yes. {evidence}"
    advice = "Gather more episodes, or put more of what you know into the prior or the class."
    return "bad", f"Not yet: {doubt}. {evidence}{_untried(result)}", advice


def _untried(result: xr.DataTree) -> str:
    """Say how far drawn policies rely on pairs that have no data, if that is far."""
    if "uncertainty" not in result.children or "occupancy" not in result["uncertainty"]:
        return ""
    pairs = result["uncertainty"].dataset
    untried = pairs["occupancy"].fillna(0) * (pairs["visits"] == 0)
    if not (share := float(untried.sum() / pairs["occupancy"].sum())) > NEGLIGIBLE:
        return ""
    worst = untried.isel(untried.argmax(...))
    return (
        f" Drawn policies spend {share:.0%} of their steps on actions never tried there, most on "
        f"state {worst['state'].item()}, action {worst['action'].item()}."
    )


def _fit(result: xr.DataTree) -> Answer:
    if "fit" not in result.children:
        return "unknown", "There are no transitions to check."
    fit: Any = result["fit"].dataset
    scores, threshold = fit["score"].values, fit.attrs["threshold"]
    if not (scores > threshold).any():
        return "good", (
            f"Nothing shows otherwise: the worst of {len(scores)} checks scores "
            f"{scores.max():z.1f}, and the alarm is at {threshold:g}."
        )
    # A misfit by state and action also shows in every finer grouping, which then adds nothing.
    checks = fit["check"].values.tolist()
    simple = np.array([str(check).endswith("by state and action") for check in checks])
    worst = int(np.argmax(np.where(simple, 2, 1) * scores * (scores > threshold)))
    what, grouping = str(checks[worst]).split(" by ")
    answer = (
        f"No. The {what}, grouped by {grouping}, differ from the posterior's predictions: the "
        f"score is {scores[worst]:.0f} and the alarm is at {threshold:g}. The worst place is "
        f"{fit['where'].values[worst]}."
    )
    advice = "Widen the class or the prior, and until then do not trust its intervals."
    return "bad", answer, f"{_FIT_ADVICE.get(grouping, '')} {advice}".lstrip()


def _estimates(result: xr.DataTree) -> Answer:
    if "estimates" not in result.children:
        return "unknown", f"This result has no state and action with {WELL_VISITED} checked visits."
    pairs: Any = result["estimates"].dataset
    alarms = pairs["score"].values > pairs.attrs["threshold"]
    if alarms.any():

        def compare(row: int) -> str:
            pair = pairs.isel(pair=row)
            seen, drawn = (rounded(float(pair[f"{x}_mean"])) for x in ("sample", "posterior"))
            return (
                f"At {pair['pair'].item()}, {int(pair['visits']):,} rewards have a mean of {seen} "
                f"(± {rounded(float(pair['standard_error']), 2)}), and the posterior says {drawn}."
            )

        # Where only the pairs together show it, the worst of them is still where to look.
        rows = np.flatnonzero(alarms[:-1])[:2].tolist() or [-1, 0]
        advice = (
            "The paper's preset weighs rewards lightly on purpose. For estimates, use the default."
            if result.attrs["preset"] == "paper"
            else "Widen the prior of the rewards, or raise eta, or leave eta to the default."
        )
        return "bad", f"No. {' '.join(map(compare, rows))}", advice
    if (width := pairs.attrs["width"]) < TOO_NARROW:
        answer = (
            "No. Rewards follow the next state, but the posterior draws them apart from it, so its "
            f"intervals for a value are about {width:.0%} as wide as they should be."
        )
        return "bad", answer, "Make R a function of P in the prior, or give the known rewards."
    return "good", (
        f"Yes. The mean rewards agree in every pair with {WELL_VISITED} visits or more "
        f"({pairs.attrs['pairs']:,} in all)."
    )


def _optimism(result: xr.DataTree, now: dict[str, float], scale: float) -> Answer:
    if not (weight := result.attrs.get("exploring_weight", result.attrs["optimism_weight"])):
        return "good", "It is left out here."
    shift, error = now["optimism_shift"], now["optimism_shift_se"]
    cost, sure = max(now.get("optimism_cost", 0.0), 0.0), shift - 2 * error
    evidence = (
        f"While the agent explores, it raises value by {rounded(shift, 2)}"
        + f" (± {rounded(error, 2)})" * (error > 0)
    )
    if sure <= 1e-4 * scale:
        evidence = "It makes no visible difference to value"
    elif cost:
        evidence += f", and its policies lose {rounded(cost, 2)} an episode in draws without it"
    refuted = weight * sure > MAX_DIVERGENCE
    if refuted and max(sure, cost) > NEGLIGIBLE * scale:
        advice = "Lower optimism, or let it shrink with the episodes, as the default does."
        return "bad", f"No. {evidence}.", advice
    return "good", f"Yes. {evidence}."


def _sampler(result: xr.DataTree) -> Answer:
    if problems := result.attrs["sampling_problems"]:
        return "bad", f"No: {problems}.", advise(problems)
    own: Any = result["own_chain"].dataset if "own_chain" in result.children else None
    if own is not None and own["score"].max() > own.attrs["threshold"]:
        worst = own.isel(variable=own["score"].values.argmax())
        fresh = interval(*(float(worst[name]) for name in ("fresh", "low", "high")))
        answer = (
            f"No: the agent's own chain puts {worst['variable'].item()} at "
            f"{rounded(float(worst['own']))}, and fresh chains at {fresh}."
        )
        return "bad", answer, "It has fallen behind the data. `agent.chains.clear()` restarts it."
    if "models" in result.children:
        return "good", "Yes. The weights are exact."
    chains, draws = result["posterior"]["value"].shape
    if draws < 8:
        return "unknown", f"{draws} draws a chain are too few to check."
    checks = "R-hat and effective size" if chains > 1 else "effective size"
    answer = f"Yes. In {chains} x {draws} draws, value and the fit pass the checks of {checks}."
    if own is not None:
        answer += " The agent's own chain agrees with them."
    if slow := result.attrs["slow_hyperparameters"]:
        answer += f" To read the prior's hyperparameters themselves, take more draws: {slow}."
    return "good", answer
