"""Whether, where and why the posterior concentrates.

`summarise(agent, run)` returns the stored result, a `DataTree` that needs no agent afterwards and
that `to_netcdf` writes. `verdict(result)` reads it. Groups and variables in [brackets] are present
only where they apply, so test for them by name.

Root attributes
    model_class, sampler, preset : str
    approximation, sampling_problems, slow_hyperparameters, summarised : str, "" for none
    episodes, transitions, horizon : int;  eta (or "learned"), eta_prime, optimism_weight : float
    includes_optimism : 1 if `posterior` was drawn with the optimism term, else 0
    return_sd : the sd of recent episodes' returns
posterior, sample_stats, observed_data, constant_data, [posterior_summary]
    As `mops_ppl.results` describes. `sample_stats` has the three terms of the density: `reward`,
    `transition` and `optimism`, over (chain, draw).
prior
    `value`, over (chain, draw).
without_optimism
    `value`, `reward` and `transition`, over (chain, draw), from the posterior without optimism.
concentration
    Scalars for the final posterior without optimism: the measures of a checkpoint (below) that need
    no truth, from more draws. Also `prior_sd`, `optimism_shift_se` and [`optimism_cost`], the value
    that optimism's policies give up in models drawn without it.
[uncertainty], for classes of tables, over ([step,] state, action), without optimism
    `visits`, `reward_mean`, `reward_sd`, `transition_spread` (the squared Hellinger distance
    between two draws, 0 to 2), and `action_share` (how often a drawn policy takes the action).
[models], for finite classes, over `model`
    `probability`, `probability_without_optimism`, `prior_probability`, `value`, and the three terms
    `reward`, `transition` and `optimism`.
[fit], once there are transitions, over `check`
    `score` (a misfit above ``attrs["threshold"]`` is an alarm) and `where` it is worst, in words.
[run], the Dataset from `mops.run`
    Over `episode`: `episode_return`, `steps`, `model_value`, [`optimal_value`, `regret`,
    `executed_regret`]. `summarise` adds Lemma 1's split of each regret, [`episode_bellman_error`]
    minus [`episode_value_gap`].

    Over [`checkpoint`], the number of episodes told, log-spaced from 0 (the prior):

    ===========================================  ===================================================
    `value_mean`, `value_sd`                     of V_M averaged over the contexts seen
    `value_low`, `value_high`                    its 90% interval
    `contraction`                                1 - var(value) / prior var(value)
    `hellinger_spread`, `reward_spread`          the two parts of the loss l between two draws
    [`policy_disagreement`]                      the chance that two draws act differently
    [`action_gap`]                               for real-valued actions: how far apart they are
    [`policy_gap`]                               the value one draw's policy loses in another draw
    `optimism_shift`                             how much optimism raises `value_mean`
    `draws`, `effective_draws`, `divergences`    the sampler's health; `draws` is the sample size
    `tilt`                                       the optimism weight times `value_sd`
    [`entropy`], [`probability`]                 finite classes; the second is also over `model`
    [`true_value`]                               V* over the same contexts
    [`loss`], [`mass_near_truth`]                the paper's l, and the share of draws with little
    [`bellman_error`]                            also over `step`
    [`value_gap`], [`expected_regret`]           Lemma 1: regret = sum of `bellman_error` - gap
    ===========================================  ===================================================

    Checkpoints depend on the length of each `run` call, so a resumed run has other ones than an
    uninterrupted run. Variables over `episode` are the same.

`mops_ppl.diagnostics.truth` has the loss, the Bellman error and Lemma 1 as pure functions.
"""

from mops_ppl.diagnostics.fit import check_fit
from mops_ppl.diagnostics.runs import join_runs
from mops_ppl.diagnostics.summary import summarise
from mops_ppl.diagnostics.verdicts import Finding, Verdict, verdict

__all__ = ["Finding", "Verdict", "check_fit", "join_runs", "summarise", "verdict"]
