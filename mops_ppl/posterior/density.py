"""The posterior as a PyMC model."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from mops_ppl.classes import standard_rewards
from mops_ppl.classes.base import ModelClass
from mops_ppl.history import Counts, Episodes, History, read_table
from mops_ppl.history.calibration import hoped_width
from mops_ppl.history.groups import GroupCounts
from mops_ppl.posterior.hope import log_hope
from mops_ppl.posterior.prior import (
    adopt_prior,
    complete_prior,
    copy_model,
    starting_values,
    stated_zeros,
)
from mops_ppl.posterior.reward_law import RewardLaw
from mops_ppl.posterior.target import Calibrated, Target

POTENTIALS = ("reward", "transition", "optimism")


class Posterior:
    """A model class, its prior, and the episodes so far.

    Parameters
    ----------
    model_class : ModelClass
    prior : pm.Model or None
        Parameters that it leaves out get the class's default. It is copied, never changed.
    eta : float or None
        None learns it, under the prior's `eta` or else the class's default prior for it.
    eta_prime : float
    optimism : callable
        Gives gamma for a number of episodes, from 1 on.
    hope : float
        The weight of the `hope` potential.
    relative : bool
        Whether gamma is to be divided by the width of returns that the rewards seen suggest.

    Attributes
    ----------
    prior : pm.Model or None
        The copy of the user's prior, without any defaults.
    completed_prior : pm.Model
        The same with the class's defaults.
    unknowns : list of str
        Its variables that the terms read: the class's parameters or their stand-ins, and `eta` if
        that has a prior.
    reward_law : RewardLaw or None
        The likelihood of rewards, if it is not the squared error.
    target : Target
        The current posterior.
    """

    def __init__(
        self,
        model_class: ModelClass,
        prior: pm.Model | None,
        eta: float | None,
        eta_prime: float,
        optimism: Callable[[int], float],
        hope: float = 0.0,
        relative: bool = False,
    ) -> None:
        self.model_class, self.optimism, self.hope = model_class, optimism, hope
        self._nothing = read_table([], model_class)
        self.statistics, self.history = model_class.statistics(), History(self._nothing)
        eta = None if eta is None else as_weight(eta, "eta")
        if not getattr(model_class, "has_squared_error", True):
            if "eta" in getattr(prior, "named_vars", ()):
                raise ValueError("The prior has an 'eta', but this class has no squared error.")
            eta = 0.0
        eta_prime = as_weight(eta_prime, "eta_prime")
        self._seen = (math.inf, -math.inf) if relative else None
        self._weight(1)
        self.target = Target(
            self.statistics, self.history, eta, eta_prime, 0.0, hope, model_class.allowed
        )
        self.prior = None
        if prior is not None:
            self.prior = adopt_prior(prior, model_class, self.statistics.data())
            self._check_eta(self.prior)
        self.reward_law: RewardLaw | None = None
        self._complete_prior()
        self._model: pm.Model | None = None

    @property
    def model(self) -> pm.Model:
        """The density as a PyMC model, built on first use and then kept up to date."""
        if self._model is None:
            self._model = self.build_model()
        return self._model

    @property
    def hope_name(self) -> str:
        """The name of the `hope` potential, which gives way to a variable of the user's."""
        return "default_hope" if "hope" in self.completed_prior else "hope"

    def update(self, episodes: Episodes) -> None:
        """Condition on more episodes: all of them, or none if there is an error."""
        weight = self._weight(self.history.n_episodes + len(episodes.length))
        self.statistics.update(episodes)
        self.history.append(episodes)
        self._retarget(weight, episodes.reward)

    def extend(self, rows: Episodes) -> None:
        """Condition on more rows of the latest episode. They come without a context."""
        weight = self._weight(self.history.n_episodes)
        self.statistics.update(rows)
        self.history.extend(rows)
        self._retarget(weight, rows.reward)

    def restrict(self, state: int, mask: Any) -> bool:
        """Narrow the actions of the state with this code, and return whether that changed them."""
        if changed := self.model_class.restrict(state, mask):
            self._retarget(self._weight(self.history.n_episodes), np.zeros(0))
        return changed

    def target_for(self, episodes: Episodes) -> Target:
        """Return the posterior that these episodes alone would give."""
        statistics, history = self.model_class.statistics(), History(self._nothing)
        statistics.update(episodes)
        history.append(episodes)
        weight = self._weight(history.n_episodes)
        if self._seen is not None:
            weight /= self._width(_extremes((math.inf, -math.inf), episodes.reward))
        return self.target._replace(statistics=statistics, history=history, weight=weight)

    def prior_target(self) -> Target:
        """Return the prior alone, with `value` still averaged over the contexts seen."""
        episodes = self.history.since(0)
        dropped = episodes._replace(keep=np.zeros_like(episodes.keep))
        return self.target_for(dropped.kept()).without_optimism()

    def build_model(self) -> pm.Model:
        """Build a new copy of the density, holding the current data."""
        model_class: Any = self.model_class
        if hasattr(model_class, "check_dense") and "P" in model_class.dims:
            model_class.check_dense()
        model = copy_model(self.completed_prior)
        with model, pytensor.config.change_flags(floatX="float64"):
            data = self.target.data()
            for name, values in data.items():
                if name in model:
                    model[name].set_value(np.array(values))
                else:
                    pm.Data(name, np.array(values))
            if self.target.eta is None and "eta" not in model:
                pm.Deterministic("eta", model["reward_eta"].copy(), dims=model_class.pair_dims)
            if model_class.possible is not None and "P" in model_class.dims:
                _condition_on_possible(model, model_class)
            if "R_standard" in self.unknowns:
                standard_rewards.add_calibrated(model_class, model)
            terms = self._potentials({name: model[name] for name in (*self._scored, *data)})
            pm.Deterministic("value", terms["value"])
            for name in POTENTIALS:
                if name not in model:  # as a reward law's is
                    pm.Potential(name, terms[name])
            if self.hope and "R_standard" in self.unknowns:
                grouped = model_class.groups is not None and "R_common" in model
                rewards = model["R_common" if grouped else "R_standard"]
                hope = model["hope_weight"] * log_hope(model, rewards)
                pm.Potential(self.hope_name, hope)
        return model

    def score(self, variables: Mapping[str, Any], target: Target) -> dict[str, np.ndarray]:
        """Return `value` and the three potentials of one model. The first call compiles."""
        data = target.data()
        inputs = {name: variables[name] for name in self._scored} | data
        scores = dict(zip(("value", *POTENTIALS), self._scorer(**inputs), strict=True))
        if self.reward_law is not None:
            scores["reward"] = self.reward_law.log_densities({**variables, **data}).sum()
        return scores

    def _complete_prior(self) -> None:
        model_class: Any = self.model_class
        learns_eta = self.target.eta is None
        names = [*model_class.dims, *["eta"] * learns_eta]
        prior = self.completed_prior = complete_prior(self.prior, model_class, names)
        self.unknowns = [name for name in names if name in prior]
        self._scored = names
        if not isinstance(self.statistics, Counts):
            return
        low, high = model_class.reward_range
        if (zeros := stated_zeros(self.prior)) is not None:
            model_class.ruled_out = np.broadcast_to(zeros, model_class.shapes["P"])
        if law := getattr(model_class, "reward_law", None):
            if "R_standard" in prior:
                raise ValueError(
                    "With a reward_likelihood, give the prior of 'R', not 'R_standard'."
                )
            self.reward_law, settings = RewardLaw(prior, law), Calibrated(low, high, False)
            self.target = self.target._replace(row_index=model_class.row_index, calibrated=settings)
        standardised = "R_standard" in prior and not (self.prior and "R" in self.prior)
        if standardised:
            # The default's R is in the units that hold before any data.
            prior.deterministics.remove(prior.named_vars.pop("R"))
            del prior.named_vars_to_dims["R"]
            prior.named_vars_to_dims.setdefault("R_standard", model_class.dims["R"])
            self.unknowns[self.unknowns.index("R")] = "R_standard"
            self._scored.append("R_pair")
        calibrates_eta = learns_eta and "eta" not in prior
        if standardised or calibrates_eta:
            settings = Calibrated(low, high, standardised and calibrates_eta)
            self.target = self.target._replace(calibrated=settings)
        if not standardised:
            self.hope, self.target = 0.0, self.target._replace(hope=0.0)

    @cached_property
    def _scorer(self) -> Callable[..., list[np.ndarray]]:
        model = self.build_model()
        inputs = {name: model[name].type(name) for name in (*self._scored, *self.target.data())}
        terms = self._potentials(inputs)
        outputs = [terms[name] for name in ("value", *POTENTIALS)]
        return pytensor.function(list(inputs.values()), outputs, on_unused_input="ignore")

    def _potentials(self, known: Mapping[str, Any]) -> dict[str, Any]:
        parameters = {name: _as_float64(known[name]) for name in self._scored if name != "eta"}
        if "allowed_actions" in known:
            known = {**known, "allowed": known["allowed_actions"] > 0}
        terms, eta = self.model_class.terms(parameters, known), _as_float64(known["eta"])
        reward = -pt.sum(eta * terms.squared_error)
        if self.target.eta is None:
            reward += 0.5 * pt.sum(terms.count * pt.log(eta))
        # An impossible transition rules a model out at any temperature, eta_prime = 0 included.
        impossible = terms.log_likelihood < -1e300
        tempered = pt.where(impossible, -np.inf, known["eta_prime"] * terms.log_likelihood)
        return {
            "value": terms.value,
            "reward": reward,
            "transition": tempered,
            "optimism": known["optimism_weight"] * terms.value,
        }

    def _weight(self, episodes: int) -> float:
        return episodes * as_weight(self.optimism(episodes), "optimism") if episodes else 0.0

    def _width(self, seen: tuple[float, float]) -> float:
        model_class = self.model_class
        return model_class.effective_horizon * hoped_width(*seen, *model_class.reward_range)

    def _retarget(self, weight: float, rewards: np.ndarray) -> None:
        if self._seen is not None:
            self._seen = _extremes(self._seen, rewards)
            weight /= self._width(self._seen)
        if isinstance(self.statistics, GroupCounts):
            self.model_class.starts = self.statistics.start_laws()
        old = self.target
        self.target = Target(*old[:4], weight, *old[5:])
        if self._model is not None:
            set_data(self._model, self.target)

    def _check_eta(self, prior: pm.Model) -> None:
        if "eta" not in prior.named_vars:
            return
        if self.target.eta is not None:
            raise ValueError("eta is both a number and a variable of the prior. Give one of them.")
        eta = starting_values(prior, ["eta"])["eta"]
        cells = self.statistics.data().get("reward_count", np.empty(())).shape
        if eta.shape not in ((), cells):
            allowed = f"a scalar or have shape {cells}" if cells else "a scalar"
            raise ValueError(f"The prior's 'eta' has shape {eta.shape}, but must be {allowed}.")
        if (eta <= 0).any():
            raise ValueError("The prior's 'eta' is a precision, so its prior must be positive.")


def _extremes(seen: tuple[float, float], rewards: np.ndarray) -> tuple[float, float]:
    return float(rewards.min(initial=seen[0])), float(rewards.max(initial=seen[1]))


def _as_float64(variable: Any) -> Any:
    tensor = pt.as_tensor(variable, allow_xtensor_conversion=True)
    return tensor.astype("float64") if tensor.dtype.startswith("float") else tensor


def _condition_on_possible(model: pm.Model, model_class: Any) -> None:
    """Rename the prior's `P`, and let `P` be its rows given that only possible moves happen."""
    own = model.named_vars["P_unrestricted"] = model.named_vars.pop("P")
    dims = model.named_vars_to_dims["P_unrestricted"] = model.named_vars_to_dims.pop("P")
    own.name = "P_unrestricted"
    if own in model.free_RVs:
        value = model.rvs_to_values[own]
        value.name = own.name + value.name.removeprefix("P")
    pm.Deterministic("P", model_class.given_possible(_as_float64(own)), dims=dims)


def set_data(model: pm.Model, target: Target) -> None:
    """Point a model from `Posterior.build_model` at a target."""
    for name, values in target.data().items():
        model[name].set_value(values)


def as_weight(value: Any, name: str) -> float:
    """Return the weight of a term as a float, or say why it is none."""
    if not (isinstance(value, (float, Real)) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)
