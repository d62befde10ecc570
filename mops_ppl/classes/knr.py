"""The kernelized nonlinear regulator."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy.special import log_expit

from mops_ppl.classes.base import Contradiction, Parameters, Terms, check_size
from mops_ppl.classes.endings import EndingFeatures
from mops_ppl.classes.fourier import Units
from mops_ppl.classes.gaussian import GaussianClass
from mops_ppl.classes.knr_features import Features, call_checked
from mops_ppl.classes.knr_planners import (
    STARTS,
    add_start,
    induction_planner,
    read_starts,
    search_choices,
)
from mops_ppl.classes.knr_spaces import read_box, spaces_of_env, spaces_of_log
from mops_ppl.classes.weights import WeightPrior
from mops_ppl.history import Episodes
from mops_ppl.history.outcomes import Outcomes, reward_error
from mops_ppl.mdp.nonlinear import NonlinearMDP
from mops_ppl.mdp.op import differentiable
from mops_ppl.mdp.plan import Plan
from mops_ppl.mdp.planners import search
from mops_ppl.mdp.planners.lookahead import PairFunction
from mops_ppl.spaces import Labels, as_labels, time_limit

PLANNERS = ("auto", "search", "grid", "quadratic")
REWARD_PARAMETERS = ("reward_weights", "reward_offset", "ending_reward")
REWARD_SPREAD = 2.0  # the prior sd of the logarithm of each of the reward's scales
ENDING_WORTH = 0.1  # the first guess at the size of an ending's reward, per step of the horizon
RESOLUTION = 0.2  # errors below this share of a coordinate's steps are no misfit


class KNR(GaussianClass):
    """Dynamics x' = W phi(x, a) + noise, with a reward and endings that are known or learned.

    The parameters are `W` (next_state, feature) and, unless it is given, `noise` (next_state,). A
    learned reward is ``reward_weights @ phi(x, a) + reward_offset``, plus `ending_reward` on a step
    that ends the episode. Learned endings have the log-odds ``ending_weights @ psi(x')``.

    Planning is approximate, and `approximation` says how. V_M is the planner's value, with nothing
    random in it.

    Parameters
    ----------
    state_bounds : (low, high)
        Vectors, which may be infinite. States may leave them, but the planner only looks inside.
    action_bounds : (low, high), optional
        Finite vectors, for continuous actions.
    reward : callable, optional
        ``reward(states, actions)`` maps arrays (row, state) and (row, action) to (row,). A discrete
        action is one column: its label if all are integers, and else its position.
    horizon : int or None
        None needs a discount below 1.
    actions : int or sequence, optional
        Discrete actions, or their number, in place of `action_bounds`.
    terminates : bool or callable, optional
        Whether to learn where episodes end, or a function from next states (row, state) to whether
        each ends it. By default they are learned, unless the reward is given, actions are
        continuous and states are bounded.
    discount : float
        In (0, 1].
    features : int or callable, optional
        ``features(states, actions)``, of shape (row, feature), or a number of random Fourier
        features. Those come after the state, the action and a constant.
    lengthscale : float or array_like, shape (input,), optional
        Of the random features, in half-widths of the bounds. It is learned by default, except under
        backward induction.
    noise : float or array_like, shape (state,), optional
        The known sd of the noise. It is learned by default.
    planner : {"auto", "search", "grid", "quadratic"}
        The last two run backward induction, which needs a known reward, continuous actions, bounded
        states, no endings and no discount. "auto" takes one of them where it can, the grid for up
        to 4 coordinates or when `state_points` is given, and otherwise the search.
    state_points : int or sequence of int, optional
        The number of the grid's nodes along each axis.
    action_points : int or sequence of int, optional
        The number of values that the planner tries along each axis of a continuous action.
    return_range : (float, float), optional
        What the presets scale by. By default it follows from the rewards.
    seed : int
        Of the random features.

    Examples
    --------
    >>> list(KNR(([0, -np.inf], [1, np.inf]), actions=["wait", "push"], horizon=50).dims)
    ['W', 'noise', 'reward_weights', 'reward_offset', 'ending_reward', 'ending_weights']
    """

    conjugate_family, planning_cost, ends_on_arrival = "gaussian", 1e6, True

    def __init__(
        self,
        state_bounds: ArrayLike,
        action_bounds: ArrayLike | None = None,
        reward: PairFunction | None = None,
        horizon: int | None = None,
        *,
        actions: int | Iterable[Any] | Labels | None = None,
        terminates: bool | Callable[[np.ndarray], np.ndarray] | None = None,
        discount: float = 1.0,
        features: int | PairFunction | None = None,
        lengthscale: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        planner: str = "auto",
        state_points: int | Sequence[int] | None = None,
        action_points: int | Sequence[int] | None = None,
        return_range: tuple[float, float] | None = None,
        seed: int = 0,
    ) -> None:
        if (actions is None) == (action_bounds is None):
            raise ValueError("Give either action_bounds=(low, high) or discrete actions=.")
        if not (reward is None or callable(reward)):
            raise TypeError(f"reward must be a function of (states, actions), not {reward!r}.")
        if not (callable(terminates) or isinstance(terminates, bool | np.bool_ | None)):
            raise TypeError(f"terminates must be True, False or a function, not {terminates!r}.")
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        states = read_box(state_bounds, "state")
        space = (
            read_box(action_bounds, "action") if actions is None else as_labels(actions, "action")
        )
        self._units = units = Units(states.low, states.high)
        # A regulator holds a bounded system to a known aim, and backward induction can serve it.
        regulator = bool(reward is not None and actions is None and units.bounded.all())
        terminates = not regulator if terminates is None else terminates
        options = {"return_range": return_range, "terminates": bool(terminates)}
        super().__init__(states, space, horizon, discount=discount, **options)  # type: ignore[arg-type]
        regulator &= not terminates and discount == 1 and planner != "search"
        self.separable = regulator
        self._reward, self.learns_reward = reward, reward is None
        self._ends = terminates if callable(terminates) else None
        rng = np.random.default_rng(seed)
        self._phi = Features(states, space, features, lengthscale, self.separable, rng)
        self.coords = dict(self._phi.coords)
        self.set_parameters({"W": ("feature",)}, units.half, noise)
        if self.learns_reward:
            names = REWARD_PARAMETERS[: 2 + self.terminates]
            self.dims |= dict.fromkeys(names, ()) | {"reward_weights": ("feature",)}
        self.ending_features = None
        if terminates and self._ends is None:
            check_size((states.size**2 // 2) ** 2, "The regression of the endings")
            self.ending_features = EndingFeatures(units, rng)
            self.coords["ending_feature"] = self.ending_features.names
            self.dims["ending_weights"] = ("ending_feature",)
        self._choose_planner(planner, state_points, action_points)
        if return_range is None and self.planner is not None:
            low, high = self.planner.reward_range
            if low == high:
                raise ValueError(
                    f"reward is {low:g} at every state and action that the planner tries, so it "
                    "has nothing to plan for. Check the bounds, or raise state_points."
                )
            self.return_range = self.horizon * low, self.horizon * high

    @classmethod
    def from_env(
        cls,
        env: gym.Env,
        reward: PairFunction | None = None,
        horizon: int | None = None,
        **options: Any,
    ) -> KNR:
        """Size the class for a Gymnasium environment. Its dynamics are never read.

        Parameters
        ----------
        env : gymnasium.Env
            With a Box of states, and discrete actions or a Box of them.
        reward : callable, optional
            It is learned by default.
        horizon : int, optional
            By default the environment's time limit.
        **options
            Passed to `KNR`. Give `action_bounds` where the actions have none.

        Returns
        -------
        KNR

        Examples
        --------
        >>> KNR.from_env(gym.make("MountainCar-v0")).shapes["W"]
        (2, 133)
        """
        spaces = spaces_of_env(env)
        horizon = time_limit(env) if horizon is None else horizon
        if horizon is None and options.get("discount", 1) == 1:
            raise ValueError("The environment has no time limit, so give horizon=H or a discount.")
        return cls(reward=reward, horizon=horizon, **spaces | options)

    @classmethod
    def from_log(cls, table: Any, horizon: int | None = None, **options: Any) -> KNR:
        """Size the class for a table of transitions whose states are vectors.

        The bounds are the range of the data, and endings are learned if any row has terminated.
        Actions are discrete if they are text, flags, or at most 20 different whole numbers.

        Parameters
        ----------
        table : anything that `pandas.DataFrame` takes
            As for `MOPS.tell`, which it is still to be given to.
        horizon : int, optional
            By default that of the longest episode, or none if there is a discount.
        **options
            Passed to `KNR`.

        Returns
        -------
        KNR

        Examples
        --------
        >>> row = {"episode": 0, "step": 0, "reward": 1, "state": [0, 5], "next_state": [1, 4]}
        >>> KNR.from_log([row | {"action": "wait"}, row | {"episode": 1, "action": "push"}]).actions
        the 2 actions 'push', 'wait'
        """
        found = spaces_of_log(table)
        if horizon is not None or options.get("discount", 1) != 1:
            found["horizon"] = horizon
        if options.keys() & {"actions", "action_bounds"}:
            found |= {"actions": None, "action_bounds": None}
        return cls(**found | options)

    def normal_arguments(self) -> dict[str, Any]:
        states, actions = self.states, self.actions
        finite = isinstance(actions, Labels)
        return super().normal_arguments() | {
            "state_bounds": np.array([states.low, states.high]),
            "action_bounds": None if finite else np.array([actions.low, actions.high]),
            "actions": actions.labels if finite else None,
            "terminates": self._ends or self.terminates,
            "features": self._phi.own or self._phi.count,
        }

    def as_inputs(self, actions: np.ndarray) -> np.ndarray:
        """Return the codes of actions as vectors."""
        return self._phi.as_inputs(actions)

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.features_of(np.array(states, float), self.as_inputs(np.array(actions, float)))

    def reward(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if self.learns_reward:
            raise ValueError("This class learns its reward. Ask a model for it, with `predict`.")
        return self.reward_of(states, self.as_inputs(actions))

    def features_of(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return phi for actions given by `as_inputs`."""
        return self._phi(states, inputs)

    def reward_of(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the known reward for actions given by `as_inputs`."""
        return call_checked(self._reward, "reward", (), states, self._phi.shown(inputs))

    def known_endings(self, states: np.ndarray) -> np.ndarray:
        """Return whether arriving in each state is known to end the episode."""
        if self._ends is None:
            return np.zeros(len(states), bool)
        return call_checked(self._ends, "terminates", (), states) != 0

    def arrivals(self, episodes: Episodes) -> np.ndarray:
        """Return psi of each next state, negated if the episode went on."""
        assert self.ending_features is not None
        signs = np.where(episodes.terminated, 1.0, -1.0)
        return signs[:, None] * self.ending_features(episodes.next_state)

    def check_transitions(
        self,
        step: np.ndarray,
        state: np.ndarray,
        action: np.ndarray,
        next_state: np.ndarray,
        terminated: np.ndarray,
    ) -> None:
        if self._ends is None or not len(step):
            return
        if (wrong := self.known_endings(next_state) != terminated).any():
            row = int(wrong.argmax())
            raise Contradiction(
                row,
                f"terminated is {terminated[row]} at next_state {next_state[row]}, but the class's "
                "function says otherwise. Mend it, or give terminates=True to learn the endings.",
            )

    def design(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not (self.learns_reward and len(episodes.step)):
            return super().design(episodes)
        features = self.features(episodes.state, episodes.action)
        return self.scorable(episodes), features, episodes.reward

    def resolution(self, episodes: Episodes) -> np.ndarray:
        """Return the size of errors that are no misfit, since `noise` covers what features miss."""
        return RESOLUTION * np.std(episodes.next_state - episodes.state, axis=0)

    def statistics(self) -> Outcomes:
        return Outcomes(self)

    def default_eta(self) -> float | None:
        return None if self.learns_reward else super().default_eta()

    def default_prior(self, name: str) -> Any:
        if name == "eta":
            # Nearly flat in its logarithm, up to a bound that exact rewards need.
            return pm.Gamma(name, 0.1, 1e-12)
        if name == "ending_weights":
            return pm.Normal(name, *self.block_prior(name), dims=self.dims[name])
        return super().default_prior(name)

    def weight_prior(self, name: str) -> WeightPrior:
        if name == "ending_weights" and self.ending_features is not None:
            return WeightPrior(np.zeros(self.shapes[name]), self.ending_features.sd, 0.0)
        if name in ("reward_offset", "ending_reward"):
            size = ENDING_WORTH * self.effective_horizon if name == "ending_reward" else 1.0
            return WeightPrior(np.array(0.0), np.array(size), REWARD_SPREAD)
        learned = "input" in self.coords
        if self._phi.own is None and name == "W":
            return self._phi.fourier.prior(learned, tame=self.separable)
        if self._phi.own is None:
            return self._phi.fourier.unit_prior(REWARD_SPREAD, learned)
        # Whatever the features' units, they share a prediction as large as the bounds.
        scale = np.sqrt(np.mean(self._typical_features() ** 2, axis=0))
        sd = 1 / (np.where(scale > 0, scale, 1.0) * math.sqrt(self.n_features))
        if name == "W":
            sd = (np.abs(self._units.centre) + self._units.half)[:, None] * sd
        return WeightPrior(np.zeros_like(sd), sd, 1.0 if name == "W" else REWARD_SPREAD)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        terms = super().terms(parameters, data)
        if self.learns_reward:
            parts = [parameters[name].ravel() for name in REWARD_PARAMETERS if name in self.dims]
            size = self.n_features + len(parts) - 1
            error = reward_error(pt.concatenate(parts), data["transition_factor"], size)
            terms = terms._replace(squared_error=error)
        if self.ending_features is not None:
            misses = pt.softplus(-(data["arrivals"] @ parameters["ending_weights"])).sum()
            terms = terms._replace(log_likelihood=terms.log_likelihood - misses)
        return terms

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        rewards, log_p = super().predict(parameters, episodes)
        if self.learns_reward:
            model = self.mdp(parameters)
            rewards = model.predict(episodes.state, self.as_inputs(episodes.action))[1]
            rewards = rewards + model.bonus * episodes.terminated
        if self.terminates:
            odds = self.mdp(parameters).ending(episodes.next_state)
            log_p = log_p + log_expit(np.where(episodes.terminated, odds, -odds))
        return rewards, log_p

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.mdp(parameters).draw_outcomes(episodes.state, episodes.action, rng)[1:]

    def mdp(self, parameters: Parameters, context: Any = None) -> NonlinearMDP:
        return NonlinearMDP(self, parameters)

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self.mdp(parameters).plan(context)

    def summarise(self, context: np.ndarray) -> np.ndarray:
        return self.planner.summarise(context)

    def value_function(self, W: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self.planner.solve(W, noise).start

    def add_context(self, total: np.ndarray, context: np.ndarray) -> np.ndarray:
        if self.separable:
            return super().add_context(total, context)
        return add_start(total, context, self._units)

    def mean_value(self, parameters: Parameters, start: np.ndarray) -> float:
        if self.separable:
            return super().mean_value(parameters, start)
        (shares, starts), model = read_starts(start), self.mdp(parameters)
        return float(shares @ [model.plan(state).value for state in starts])

    def symbolic_value(self, parameters: Mapping[str, Any], W: Any, noise: Any, start: Any) -> Any:
        if self.separable:
            return differentiable(self.planner.value_and_gradient, [W, noise], start)
        varied = [parameters[name] for name in self.dims if name != "noise"]
        return differentiable(self._searched_value, varied, start)

    def _searched_value(self, *arrays: np.ndarray) -> tuple[Any, ...]:
        names = [name for name in self.dims if name != "noise"]
        model = self.mdp(dict(zip(names, arrays[:-1], strict=True)))
        shares, starts = read_starts(arrays[-1])
        values, gradients = zip(*map(model.value_and_gradient, starts), strict=True)
        means = (np.tensordot(shares, [each[name] for each in gradients], 1) for name in names)
        return shares @ values, *means

    def _choose_planner(self, kind: str, state_points: Any, action_points: Any) -> None:
        if kind not in PLANNERS or (state_points is not None and kind not in ("auto", "grid")):
            raise ValueError(
                f"planner must be one of {PLANNERS}, and with state_points the grid, not {kind!r}."
            )
        if not self.separable and (kind in ("grid", "quadratic") or state_points is not None):
            raise ValueError(
                "Backward induction needs a known reward, continuous actions, finite state_bounds, "
                "no endings and no discount. Leave out planner and state_points."
            )
        self.planner: Any = None
        if self.separable:
            self.planner = induction_planner(self, kind, state_points, action_points)
            self.approximation = self.planner.approximation
            self.typical_start = self.planner.summarise(self._units.centre)
            return
        self.choices = search_choices(self.actions, action_points, self.n_features)
        self.approximation = (
            f"Planning is approximate: a beam of {search.WIDTH} states looks up to {search.DEPTH} "
            f"steps ahead, over {len(self.choices.later)} actions and without the noise. The value "
            f"is the return that it predicts, from at most {STARTS} of the starts."
        )
        self.typical_start = np.zeros((STARTS, 1 + self.states.size))
        self.typical_start[0] = 1.0, *self._units.centre.clip(self.states.low, self.states.high)

    def _typical_features(self) -> np.ndarray:
        if self.separable:
            return self.planner.features
        rng, states = np.random.default_rng(0), self.states
        points = self._units.centre + self._units.half * rng.uniform(-1, 1, (256, states.size))
        return self.features_of(
            points.clip(states.low, states.high), rng.choice(self.choices.first, 256)
        )
