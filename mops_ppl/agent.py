"""The learner: `ask` for a policy, play it, and `tell` what happened."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from mops_ppl import decisions, display, presets, results, storage
from mops_ppl.acting import Episode, HeldDraw
from mops_ppl.classes.base import ModelClass
from mops_ppl.classes.tabular import Tabular
from mops_ppl.generators import GENERATORS, Generator, Round
from mops_ppl.history import read_table
from mops_ppl.policies import Policy
from mops_ppl.posterior import Posterior, Target
from mops_ppl.samplers import Chain, Draw, Sampler, choose_sampler
from mops_ppl.samplers.base import State, nest, unnest
from mops_ppl.spaces import positive_integer

_STREAMS = ("play", "environment", "batch")


class MOPS:
    """Model-based Optimistic Posterior Sampling.

    Parameters
    ----------
    model_class : ModelClass
    prior : pm.Model, optional
        Plain PyMC, defining some of ``model_class.dims`` and perhaps `eta`. The rest get the
        class's default. It is copied, never changed.
    preset : {"practical", "paper"}
        "practical" learns from every step. "paper" is Algorithm 1: it keeps one step per episode.
    episodes : int, optional
        The length of the run, from which the paper's preset sets `optimism`.
    eta : float, optional
        The weight of the squared reward error.
    eta_prime : float, optional
        The weight of the transition log-likelihood.
    optimism : float or callable, optional
        The weight gamma of each episode's V_M, or a function that gives it for the number of
        episodes so far (1 or more).
    hope : bool, optional
        Whether the default prior on rewards allows, while the agent explores, for rewards
        unlike those seen. By default it does with the practical preset's own optimism.
    generator : {None, "q", "uniform", "two-sample", "design"} or callable, optional
        How draws become a policy. A callable maps a `Round` to a `Policy`. With hope, and none
        given, `begin` and `run` plan in the mean of three draws.
    sampler : {"auto", "enumerate", "conjugate", "nuts"}
    seed : int, optional

    Attributes
    ----------
    sampler : Sampler
        Its text says why it was chosen.
    posterior : Posterior
    settings : dict
        The keyword arguments as given, with the seed that was used.

    Examples
    --------
    >>> agent = MOPS(Tabular(n_states=2, n_actions=2, horizon=1), seed=0)
    >>> action = agent.ask(0)(0, 0)
    >>> row = {"episode": 0, "step": 0, "state": 0, "action": action, "reward": 1, "next_state": 1}
    >>> agent.tell([row])
    >>> agent.sample_posterior(draws=100, chains=2).posterior["R"].shape
    (2, 100, 2, 2)
    """

    def __init__(
        self,
        model_class: ModelClass,
        prior: pm.Model | None = None,
        *,
        preset: str = "practical",
        episodes: int | None = None,
        eta: float | None = None,
        eta_prime: float | None = None,
        optimism: float | Callable[[int], float] | None = None,
        hope: bool | None = None,
        generator: str | Generator | None = None,
        sampler: str = "auto",
        seed: int | None = None,
    ) -> None:
        if not isinstance(model_class, ModelClass):
            raise TypeError(
                f"model_class must be a model class, such as Tabular.from_env(env): {model_class!r}"
            )
        if preset not in presets.PRESETS:
            raise ValueError(f"preset must be one of {presets.PRESETS}, not {preset!r}.")
        if episodes is not None:
            episodes = positive_integer(episodes, "episodes")
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        if hope is not None and not isinstance(hope, bool | np.bool_):
            raise ValueError(f"hope must be True, False or None, not {hope!r}.")
        # Masks narrow the allowed actions as the agent learns, so it has a class of its own.
        model_class = model_class.copy()
        self.model_class, self.preset = model_class, preset
        self.seed = int(np.random.default_rng().integers(2**53) if seed is None else seed)
        self.settings: dict[str, Any] = {
            "preset": preset,
            "episodes": episodes,
            "eta": eta,
            "eta_prime": eta_prime,
            "optimism": optimism,
            "hope": hope,
            "generator": generator,
            "sampler": sampler,
            "seed": self.seed,
        }
        if generator is None:
            generator = model_class.generator_for(preset)
        if not (callable(generator) or generator in list(GENERATORS)):
            raise ValueError(
                f"generator must be one of {list(GENERATORS)} or a callable, not {generator!r}."
            )
        self.generator = generator if callable(generator) else GENERATORS[generator]
        if eta is None and "eta" not in getattr(prior, "named_vars", ()):
            eta = presets.default_eta(preset, model_class)
        if eta_prime is None:
            eta_prime = presets.default_eta_prime(preset)
        hopes = optimism is None and preset == "practical" if hope is None else hope
        weight, relative = presets.hope_weight(model_class) if hopes else 0.0, False
        if optimism is None:
            relative = presets.is_relative(preset, model_class)
            optimism = presets.default_optimism(preset, model_class, str(generator), episodes)
        schedule = optimism if callable(optimism) else lambda seen: optimism
        self.posterior = Posterior(model_class, prior, eta, eta_prime, schedule, weight, relative)
        if hope and not self.posterior.hope:
            raise ValueError(
                "hope=True needs a Tabular whose rewards have the default prior, or a prior on "
                "'R_standard'. With a prior on 'R', say in that prior how high rewards may be."
            )
        self.sampler = choose_sampler(self.posterior, sampler)
        self.streams = {name: self.stream(name) for name in _STREAMS}
        self.chains: list[Chain] = []
        self.held: HeldDraw | None = None
        self.averages = self.posterior.hope > 0 and self.settings["generator"] is None
        self._episode: Episode | None = None
        self._redraws = (
            preset == "practical"
            and self.generator is GENERATORS["q"]
            and isinstance(model_class, Tabular)
            and type(model_class).plan is Tabular.plan
            and model_class.contexts is model_class.states
            and not model_class.per_step
        )

    @property
    def model(self) -> pm.Model:
        """The posterior as a PyMC model: the prior, and `reward`, `transition` and `optimism`.

        Returns
        -------
        pm.Model
            The same object each time. Its data follow what the agent is told.

        Examples
        --------
        >>> model = MOPS(Tabular(n_states=2, n_actions=2, horizon=1)).model
        >>> [name in model for name in ("P", "R", "value", "optimism")]
        [True, True, True, True]
        """
        return self.posterior.model

    @property
    def n_episodes(self) -> int:
        """How many episodes have been told.

        Returns
        -------
        int
            An episode from `begin` counts once the agent has learned from any of its steps.

        Examples
        --------
        >>> MOPS(Tabular(n_states=2, n_actions=2, horizon=1)).n_episodes
        0
        """
        return self.posterior.history.n_episodes

    def ask(self, context: Any) -> Policy:
        """Draw a model, and return its policy for one episode.

        Parameters
        ----------
        context
            The episode's first state, unless the class has contexts of its own.

        Returns
        -------
        Policy
            ``policy(step, state)`` gives the action.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> agent.ask(0)(step=0, state=0) in (0, 1)
        True
        """
        model_class = self.model_class
        code = model_class.contexts.encode(context)
        turn = Round(model_class, code, self.streams["play"], self.next_draw)
        if self.preset == "paper":
            turn.draw_probe_step()
        policy = self.generator(turn)
        if not isinstance(policy, Policy):
            raise TypeError(f"A generator must return turn.policy(...), not {policy!r}.")
        return policy

    def tell(self, table: Any) -> None:
        """Learn from transitions: all rows, or none if any is wrong.

        Parameters
        ----------
        table : anything that `pandas.DataFrame` takes
            With columns `episode`, `step`, `state`, `action`, `reward` and `next_state`, and
            optionally `terminated`, `context` and `keep`. The context is the step-0 state unless
            given. A row enters the likelihood unless its `keep` is false, and every episode enters
            the optimism term. Episode labels only group the rows of one call. `episode`, `step`
            and `next_state` may be left out where the other columns settle them.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> agent.n_episodes
        40
        """
        episodes = read_table(table, self.model_class)
        if len(episodes.length):
            self._close_episode()
            self.posterior.update(episodes)
            self.held = None

    def begin(
        self,
        context: Any,
        action_mask: Any = None,
        *,
        state: Any = None,
        redraw: bool = True,
        continuing: bool = False,
    ) -> Episode:
        """Start an episode that is played and learned from step by step.

        The agent has one such episode at a time. Beginning another, or a `tell`, cuts it short.

        Parameters
        ----------
        context
            The episode's first state, unless the class has contexts of its own.
        action_mask : array_like of bool, optional
            The actions that the first state allows.
        state : optional
            The first state, where it is not the context.
        redraw : bool
            Whether to draw again whenever enough has been learned, within the episode or across
            several. Only `Tabular` does, under the practical preset and the generator "q".
        continuing : bool
            Whether this is one stretch of a task that goes on. Each step then looks a whole
            horizon ahead.

        Returns
        -------
        Episode

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> episode = agent.begin(0, action_mask=[0, 1])
        >>> episode.act()
        1
        >>> episode.observe(reward=1.0, next_state=0)
        >>> episode.done
        True
        """
        model_class = self.model_class
        if state is None and model_class.contexts is not model_class.states:
            raise ValueError("This class has contexts of its own, so give the first state=.")
        first = context if state is None else state
        codes = model_class.contexts.encode(context), model_class.states.encode(first)
        if model_class.terminal is not None and model_class.terminal[codes[1]]:
            raise ValueError(f"State {first!r} is terminal, so no episode can start from it.")
        if action_mask is not None:
            self.restrict(first, action_mask)
        self._close_episode()
        policy = None
        if not (redraw and self._redraws):
            policy, self.held = self.ask(context), None
        self._episode = Episode(self, *codes, policy, continuing)
        return self._episode

    def restrict(self, state: Any, mask: Any) -> None:
        """Never again take the actions that a mask leaves out in a state.

        Parameters
        ----------
        state
            In the environment's own values.
        mask : array_like of bool, shape (action,)
            Such as Gymnasium's ``info["action_mask"]``.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> agent.restrict(0, [False, True])
        >>> agent.ask(0)(0, 0)
        1
        """
        model_class = self.model_class
        code: Any = model_class.states.encode(state)
        if model_class.allowed is not None:
            before, mask = model_class.allowed[code], np.asarray(mask)
            if mask.tobytes() == before.tobytes() and mask.shape == before.shape:
                return
            if mask.shape == before.shape and before.any() and not mask[before].any():
                raise ValueError(
                    f"The mask {mask.tolist()} leaves state {state!r} with no action. Masks add "
                    "up, so they must depend on the state alone."
                )
        if self.posterior.restrict(code, mask) and self.held is not None:
            row = model_class.allowed[code]
            for action in np.flatnonzero(~row).tolist():
                self.held.left[code * len(row) + action] = 0

    def sample_posterior(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        optimism: bool | None = None,
        prior: bool = False,
        log_prior: bool = False,
        log_likelihood: bool | str = False,
        log_likelihood_by: str = "transition",
        posterior_predictive: bool = False,
        keep: str | list[str] | None = None,
        seed: int | None = None,
    ) -> xr.DataTree:
        """Draw from the current posterior, without affecting what the agent does next.

        Parameters
        ----------
        draws : int
            For each chain.
        chains : int
        optimism : bool, optional
            Whether the optimism term is in. By default it is only if you chose it, with
            `optimism=` or the paper's preset. The practical preset's is for exploring, as hope is.
        prior : bool
            Add the ArviZ group of that name, as do the next two. `mops_ppl.results` describes them.
        log_prior : bool
        posterior_predictive : bool
        log_likelihood : bool or {"transitions", "rewards"}
            Add that group, for whole outcomes or for one part of them.
        log_likelihood_by : {"transition", "episode"}
            What one of its terms is.
        keep : str or list of str, optional
            Variables to keep in full, such as "P". By default, one whose draws would take over
            256 MB is reduced to its mean and sd, in the group `posterior_summary`.
        seed : int, optional
            By default it follows from the agent's seed and the number of episodes.

        Returns
        -------
        xarray.DataTree
            For ArviZ. `value` is V_M averaged over the contexts seen.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> round(float(agent.sample_posterior(200, 2).posterior["value"].mean()), 1)
        1.0
        """
        target = self.estimate_target(optimism)
        rng = self.stream("posterior") if seed is None else np.random.default_rng(seed)
        groups = results.Groups(
            prior, log_prior, log_likelihood, posterior_predictive, log_likelihood_by
        )
        return results.sample_posterior(self.sampler, target, draws, chains, rng, groups, keep)

    def estimate_target(self, optimism: bool | None = None) -> Target:
        """Return the density that `sample_posterior` draws from, for its argument `optimism`."""
        target = self.posterior.target
        if optimism is None and (self.preset == "paper" or self.settings["optimism"] is not None):
            return target._replace(hope=0.0) if target.hope else target
        return target if optimism else target.without_optimism()

    def probabilities(self) -> xr.DataArray:
        """Return the exact posterior weights of a finite class, over the dimension `model`.

        Returns
        -------
        xarray.DataArray

        Examples
        --------
        >>> from mops_ppl import Finite
        >>> two_models = Finite(np.ones((2, 1, 1, 1)), [[[0.0]], [[1.0]]], horizon=1)
        >>> MOPS(two_models).probabilities().values
        array([0.5, 0.5])
        """
        if (weights := self.sampler.probabilities(self.posterior.target)) is None:
            raise ValueError(
                "Exact probabilities need a Finite class and the 'enumerate' sampler, but this "
                f"agent uses {self.sampler.name!r}. Use sample_posterior()."
            )
        coords = {"model": self.model_class.coords["model"]}
        return xr.DataArray(weights, coords, "model", name="probability")

    def evaluate(
        self,
        policies: Mapping[str, Any],
        draws: int | None = None,
        chains: int | None = None,
        *,
        context: Any = None,
    ) -> xr.DataTree:
        """Draw the values of some policies, from the starts seen and without optimism.

        All policies meet the same draws. Values are exact where a drawn model can be solved, and
        otherwise simulated with common noise.

        Parameters
        ----------
        policies : dict
            Maps names to a `Policy`; a function of (step, state); a dict from state to action;
            probabilities of shape ([step,] state, action); a DataFrame with the columns [`step`,]
            `state`, `action` [and `probability`]; or "logged", the behaviour in the data.
        draws : int, optional
            For each chain. By default 250, or 50 where a draw is slow to value.
        chains : int, optional
            By default 4, or 2 where a draw is slow to value.
        context : optional
            Value the policies from this context alone.

        Returns
        -------
        xarray.DataTree
            `posterior` has `policy_value` over `policy`, and `difference` over `policy` and
            `baseline`. `comparison` has `probability_better` over the same two.

        Examples
        --------
        >>> import mops_ppl as mops
        >>> agent = mops.MOPS(mops.Finite([[[[1.0], [1.0]]]], [[[0.25, 0.75]]], horizon=2))
        >>> result = agent.evaluate({"first": {0: 0}, "coin": [[0.5, 0.5]]}, context=0)
        >>> result["posterior"]["policy_value"].mean(["chain", "draw"]).values
        array([0.5, 1. ])
        """
        return decisions.evaluate(*self._belief("evaluate"), policies, draws, chains, context)

    def greedy_policy(self, context: Any = None, *, draws: int = 200) -> Policy:
        """Return the policy that is best in the posterior's mean model, without optimism.

        Where a state has a tried action, it takes none about which the data says nothing.

        Parameters
        ----------
        context : optional
            What `policy.value` refers to. By default the starts seen, as for `value`.
        draws : int
            The mean is taken over this many posterior draws.

        Returns
        -------
        Policy

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> agent.greedy_policy()(0, 0)
        1
        """
        return decisions.greedy_policy(*self._belief("greedy"), context, draws)

    def cautious_policy(
        self, quantile: float = 0.1, *, context: Any = None, draws: int | None = None
    ) -> decisions.CautiousPolicy:
        """Return a policy chosen for a low quantile of its posterior value, without optimism.

        Where a state has a tried action, it takes none about which the data says nothing.

        Parameters
        ----------
        quantile : float
            Above 0 and at most 0.5. Lower is more cautious.
        context : optional
            What the value refers to. By default the starts seen.
        draws : int, optional
            How many draws choose the policy, and how many others value it. By default 200, or 50
            where a draw is slow to value.

        Returns
        -------
        CautiousPolicy
            A `Policy` whose `value` is the mean, and `lower_value` the quantile, of its value in
            draws that did not choose it.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> policy = agent.cautious_policy()
        >>> policy(0, 0), policy.lower_value > 0.8
        (1, True)
        """
        return decisions.cautious_policy(*self._belief("cautious"), quantile, context, draws)

    def value_of_information(
        self, *, context: Any = None, draws: int | None = None
    ) -> xr.DataArray:
        """Return the expected gain in value from knowing one pair's reward and transitions.

        Parameters
        ----------
        context : optional
            What the value refers to. By default the starts seen.
        draws : int, optional
            By default 200, or 50 where a draw is slow to value.

        Returns
        -------
        xarray.DataArray
            Over (state, action), in units of return, for `plots.value_of_information`.

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> agent.value_of_information().dims
        ('state', 'action')
        """
        return decisions.value_of_information(*self._belief("information"), context, draws)

    def online_to_batch_policy(self, context: Any = None) -> Policy:
        """Draw a past round t uniformly, then a model from its posterior, and return pi_M.

        This is the policy that the paper's sample complexity is about. Each call draws anew.

        Parameters
        ----------
        context : optional
            By default the latest.

        Returns
        -------
        Policy

        Examples
        --------
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> arms = {"step": 0, "state": 0, "action": [0, 1] * 20, "reward": [0.0, 1.0] * 20}
        >>> agent.tell(arms | {"episode": range(40), "next_state": 0})
        >>> agent.online_to_batch_policy()(0, 0) in (0, 1)
        True
        """
        code, rng = self._context(context), self.streams["batch"]
        told = int(rng.integers(max(self.n_episodes, 1)))
        target = self.posterior.target_for(self.posterior.history.since(0).between(0, told))
        return Policy(self.model_class, self.sampler.chain(rng).draw(target).plan(code))

    def save(self, path: str | os.PathLike[str], run: xr.Dataset | None = None) -> None:
        """Write the episodes, settings and sampler state to one netCDF file, for `mops.load`.

        An earlier file is replaced atomically. `run`, a Dataset from `mops.run`, goes into the same
        file, and comes back as ``mops_ppl.storage.read(path).run``. An episode from `begin` that
        is still open is saved as far as it has gone.

        Parameters
        ----------
        path : path
        run : xarray.Dataset, optional

        Examples
        --------
        >>> import tempfile
        >>> from mops_ppl import load
        >>> agent = MOPS(Tabular(n_states=1, n_actions=2, horizon=1), seed=0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     agent.save(f"{folder}/agent.nc")
        ...     load(f"{folder}/agent.nc").seed
        0
        """
        if self._episode is not None and not self._episode.done:
            self._episode.flush()
        storage.write(path, storage.snapshot(self, run))

    def stream(self, purpose: str) -> np.random.Generator:
        """Return a new generator, fixed by the seed, a purpose and the number of episodes."""
        return np.random.default_rng([self.seed, self.n_episodes, *purpose.encode()])

    def state(self) -> State:
        """Return what the next draws depend on besides the settings and the episodes."""
        streams = {name: rng.bit_generator.state for name, rng in self.streams.items()}
        state = {"streams": np.array(json.dumps(streams)), "chains": np.array(len(self.chains))}
        for number, chain in enumerate(self.chains):
            state |= nest(f"chain{number}", chain.state())
        return state if self.held is None else state | nest("held", self.held.state())

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from the `state` of an agent with the same settings and episodes."""
        self.chains = [self.sampler.chain(self.streams["play"]) for _ in range(state["chains"])]
        for number, chain in enumerate(self.chains):
            chain.restore(unnest(f"chain{number}", state))
        held = unnest("held", state)
        self.held = HeldDraw.restore(held) if held else None
        for name, stream in json.loads(state["streams"].item()).items():
            self.streams[name].bit_generator.state = stream

    def __repr__(self) -> str:
        return (
            f"MOPS({self.model_class!r}, preset={self.preset!r}, sampler={self.sampler.name!r}, "
            f"{self.n_episodes} episodes)"
        )

    def _repr_html_(self) -> str:
        target, prior = self.posterior.target, self.posterior.prior
        facts = {
            "class": repr(self.model_class),
            "your prior defines": ", ".join(prior.named_vars) if prior is not None else None,
            "preset": self.preset,
            "sampler": repr(self.sampler),
            "generator": getattr(self.generator, "__name__", type(self.generator).__name__),
            "episodes": self.n_episodes,
            "transitions": target.history.n_rows,
            "eta": "learned" if target.eta is None else target.eta,
            "eta_prime": target.eta_prime,
            "optimism": self.posterior.optimism(max(self.n_episodes, 1)),
            "seed": str(self.seed),
        }
        if self.sampler.probabilities(target) is not None:
            top = self.probabilities().to_series().nlargest(5).items()
            facts["likeliest models"] = ", ".join(f"{name} ({p:.1%})" for name, p in top)
        return display.facts("MOPS agent", facts)

    def _belief(self, purpose: str) -> tuple[Sampler, Target, np.random.Generator]:
        return self.sampler, self.posterior.target.without_optimism(), self.stream(purpose)

    def _close_episode(self) -> None:
        if self._episode is not None:
            self._episode.close()

    def next_draw(self, number: int) -> Draw:
        """Return the next draw of one of the agent's chains, which are numbered from 0."""
        return self._chain(number).draw(self.posterior.target)

    def next_draws(self, most: int) -> list[Draw]:
        """Return the first chain's next draw, after as many earlier ones as come cheaply."""
        return self.sampler.next_draws(self._chain(0), self.posterior.target, most)

    def _chain(self, number: int) -> Chain:
        if number == len(self.chains):
            self.chains.append(self.sampler.chain(self.streams["play"]))
        return self.chains[number]

    def _context(self, context: Any) -> Any:
        if context is not None:
            return self.model_class.contexts.encode(context)
        if not self.n_episodes:
            raise ValueError("No episode has been told yet, so give a context.")
        return self.posterior.history.since(self.n_episodes - 1).context[0]
