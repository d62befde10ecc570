"""What the linear classes, `Factored` and `Contextual` all promise."""

import runpy
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import graph_replace

import mops_ppl as mops
from mops_ppl.history import read_table
from tests import structured_cases as cases

MODELS = Path(__file__).parents[2] / "models"
each_case = pytest.mark.parametrize("name", cases.BUILDERS)
each_conjugate_case = pytest.mark.parametrize(
    "name", [name for name in cases.BUILDERS if name != "signed_mixture"]
)


def one_model(name):
    batch = cases.case(name).draw(np.random.default_rng(2), 1)
    return batch, {key: values[0] for key, values in batch.items()}


@each_case
def test_the_contract_holds(name):
    model_class, prior, *_ = cases.case(name)
    findings = mops.testing.check_model_class(model_class, prior, tolerance=0.05)
    assert set(findings) == set(mops.testing.CHECKS)


@each_case
def test_the_pymc_model_is_the_definition(name):
    (batch, variables), model = one_model(name), cases.told_agent(name).model
    expected = cases.scores(name, batch)
    outputs = [model[key] for key in expected]
    given = {model[key]: pt.as_tensor(values) for key, values in variables.items()}
    found = pytensor.function([], graph_replace(outputs, given), mode="FAST_COMPILE")()
    np.testing.assert_allclose(found, [values[0] for values in expected.values()])


@each_case
def test_arguments_rebuild_the_class(name):
    model_class, (_, variables) = cases.case(name).model_class, one_model(name)
    rebuilt = type(model_class)(**model_class.arguments())
    episodes = read_table(cases.transitions(name), model_class)
    np.testing.assert_array_equal(
        rebuilt.predict(variables, episodes), model_class.predict(variables, episodes)
    )
    context = episodes.context[1]
    assert rebuilt.plan(variables, context).value == model_class.plan(variables, context).value
    for attribute in ("shapes", "reward_range", "return_range", "terminates", "approximation"):
        assert getattr(rebuilt, attribute) == getattr(model_class, attribute)


@each_conjugate_case
def test_reported_scores_are_those_of_the_definition(name):
    agent = cases.told_agent(name)
    draw = agent.sampler.chain(np.random.default_rng(0)).draw(agent.posterior.target)
    expected = cases.scores(name, {key: x[None] for key, x in draw.variables().items()})
    assert draw.scores() == pytest.approx({key: x[0] for key, x in expected.items()})


@each_conjugate_case
def test_a_saved_agent_goes_on_as_the_original(name, tmp_path):
    agent, context = cases.told_agent(name), cases.first_context(name)
    agent.ask(context)
    agent.save(tmp_path / "agent.nc")
    # A file holds no code, so a class that holds a function is given again.
    own = {"model_class": agent.model_class} if name == "continuous_linear_mdp" else {}
    loaded = mops.load(tmp_path / "agent.nc", prior=cases.case(name).prior, **own)
    for _ in range(3):
        assert loaded.ask(context).value == agent.ask(context).value
        for copy in (loaded, agent):
            copy.tell(cases.transitions(name))


@each_conjugate_case
def test_the_papers_preset_runs(name):
    agent = cases.told_agent(name, preset="paper", episodes=100, optimism=None)
    policy = agent.ask(cases.first_context(name))
    assert policy.probe_step in range(cases.HORIZON)
    assert 0 < agent.posterior.optimism(1) <= 0.5
    assert np.isfinite(policy.value)


@pytest.mark.parametrize(
    ("file", "episodes"),
    [
        ("linear_mixture", 200),
        ("linear_mdp", 300),
        ("linear_mdp_continuous", 200),
        ("low_rank", 600),
        ("low_rank_continuous", 300),
        ("clinic", 400),
    ],
)
def test_the_gallery_models_learn(file, episodes):
    names = runpy.run_path(str(MODELS / f"{file}.py"))
    agent = mops.MOPS(names["model_class"], names["prior"], seed=0)
    regret = mops.run(agent, names["env"], episodes, progressbar=False, record=False)[
        "regret"
    ].values
    assert regret.min() > -1e-6
    assert regret[-episodes // 4 :].mean() < regret[: episodes // 10].mean() / 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: mops.LinearMixture(np.broadcast_to(1e-5, (2, 10**5, 2, 10**5)), None, 5),
        lambda: mops.LinearMixture(np.ones((1, 1, 1, 1)), [[0]], 10**9),
        lambda: mops.LinearMDP(np.broadcast_to(0.01, (10**6, 100, 100)), 5),
        lambda: mops.LinearMDP(cases.bump, 5, n_states=9, action_bounds=(0, 1), n_candidates=10**9),
        lambda: mops.LowRank(10**5, 1000, 5, rank=50),
        lambda: mops.LowRank(5, None, 5, rank=2, action_bounds=(np.zeros(30), np.ones(30))),
        lambda: mops.Factored([100] * 9, 2, 5, [[k] for k in range(9)]),
        lambda: mops.Factored([2] * 16, 2, 5, [range(16)] * 16),
        lambda: mops.Factored([2] * 16, 2, 5, [[]] * 16, reward_parents=[range(16)]),
        lambda: mops.Contextual(10**4, 10, 5, 20),
        lambda: mops.Contextual(2, 2, 5, 10**5),
        lambda: mops.Contextual(2, 2, 5, 10**10),
    ],
)
def test_oversize_input_is_refused_with_its_size_and_the_limit(build):
    with pytest.raises(ValueError, match=r"would hold [\d,]+ numbers .* the limit is"):
        build()
