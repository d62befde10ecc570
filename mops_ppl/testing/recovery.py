"""The posterior finds a model that was drawn from the prior.

Models are compared by what they predict, since parameters need not be identified.
"""

import math
from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_seeded
from scipy.optimize import minimize

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import Parameters
from mops_ppl.history import Episodes
from mops_ppl.testing.trial import MODE, Trial, require

ROWS_PER_PARAMETER, MIN_ROWS, MAX_ROWS, HELD_OUT = 100, 3000, 200_000, 1000
REMAINING = 0.2  # of the prior's error
SEARCHES, ITERATIONS = 3, 200


def check_recovery(trial: Trial) -> str:
    """Learn from one model's transitions, and measure how much of the prior's error is left."""
    model_class, (truth, *others) = trial.model_class, trial.models
    size = sum(map(math.prod, model_class.shapes.values()))
    rows = trial.transitions or min(max(MIN_ROWS, ROWS_PER_PARAMETER * size), MAX_ROWS)
    held_out = trial.episodes(truth, HELD_OUT)
    before = _errors(trial, truth, others, held_out)
    unknown = before > 1e-12
    noise = 0.3 * math.sqrt(before[0]) if unknown[0] else 1.0
    learned = trial.prior is not None and "eta" in trial.prior.named_vars
    agent = MOPS(
        model_class,
        trial.prior,
        eta=None if learned else 0.5 / noise**2,
        optimism=0.0,
        sampler=trial.sampler or "auto",
        seed=trial.seed,
    )
    agent.posterior.update(trial.episodes(truth, rows, noise))
    searching = trial.sampler is None and agent.sampler.name == "nuts"
    how = "the posterior's mode" if searching else f"the {agent.sampler.name} sampler"
    # A search can end in a local mode, as when the factors of a product are both unknown.
    for _ in range(SEARCHES if searching else 1):
        if searching:
            found = [_mode(agent, trial.rng)]
        else:
            chain = agent.sampler.chain(trial.rng)
            found = [chain.draw(agent.posterior.target).variables() for _ in range(5)]
        left = _errors(trial, truth, found, held_out) / np.where(unknown, before, np.inf)
        if (left <= REMAINING).all():
            break
    for what, share in zip(("rewards", "transitions"), left, strict=True):
        require(
            share <= REMAINING,
            f"After about {rows} transitions from a model of the prior, {how} keeps {share:.0%} "
            f"of the prior's error in the {what}, where {REMAINING:.0%} is allowed. Check that "
            "the prior's density matches its draws and that the statistics keep what they are "
            "told. If the class just needs more data, raise transitions=.",
        )
    return f"{how} keeps {left[0]:.1%} of the error in rewards and {left[1]:.1%} in transitions"


def _errors(
    trial: Trial, truth: Parameters, models: Sequence[Parameters], rows: Episodes
) -> np.ndarray:
    """Return the mean squared error in rewards, and a bounded one in transitions."""
    true_mean, true_log_p = trial.model_class.predict(truth, rows)
    errors = []
    for model in models:
        mean, log_p = trial.model_class.predict(model, rows)
        # (sqrt p - sqrt q)^2 / (p + q): like Hellinger's distance, and finite where p is 0.
        root = np.exp(-np.abs(log_p - true_log_p) / 2)
        errors.append([np.mean((mean - true_mean) ** 2), np.mean((1 - root) ** 2 / (1 + root**2))])
    return np.mean(errors, axis=0)


def _mode(agent: MOPS, rng: np.random.Generator) -> Parameters:
    """Climb the density that NUTS would sample. Discrete variables stay where they start."""
    model, names = agent.model, list(agent.model_class.dims)
    smooth = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
    starts = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        jitter_rvs=set(smooth),
        return_transformed=True,
    )
    variables = [model.rvs_to_values[rv] for rv in model.free_RVs]
    values = compile_seeded([], starts, random_seed=int(rng.integers(2**31)), mode=MODE)()
    point = {variable.name: x for variable, x in zip(variables, values, strict=True)}
    moved = [model.rvs_to_values[rv] for rv in smooth]
    require(len(moved), "No parameter is continuous, so there is no mode. Give sampler=.")
    flat = DictToArrayBijection.map({variable.name: point[variable.name] for variable in moved})
    logp = model.logp(vars=model.basic_RVs + [p for p in model.potentials if p.name != "optimism"])
    slope = pt.concatenate([g.ravel() for g in pytensor.grad(logp, moved)])
    options = {"inputs": variables, "on_unused_input": "ignore", "mode": MODE}
    density = model.compile_fn([logp, slope], **options)

    def at(position: np.ndarray) -> dict[str, np.ndarray]:
        return point | DictToArrayBijection.rmap(flat._replace(data=position))

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(at(position))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e100, np.zeros_like(position)
        return -float(value), -gradient

    with np.errstate(all="ignore"):
        best = minimize(
            loss, flat.data, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS}
        )
    parameters = model.replace_rvs_by_values([model[name] for name in names])
    return dict(zip(names, model.compile_fn(parameters, **options)(at(best.x)), strict=True))
