"""The gallery's control problems and its own class, from the command line to a resumed agent."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl.cli import main
from mops_ppl.testing import CHECKS, check_model_class
from tests import oracles

MODELS = Path(__file__).parents[2] / "models"
OWN = MODELS / "own_class.py"


@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
@pytest.mark.parametrize(
    ("file", "sampler", "variable"),
    [
        ("lqr", "conjugate", "B"),
        ("lqr_grid", "enumerate", "model_index"),
        ("pendulum", "conjugate", "W"),
        ("own_class", "nuts", "drift"),
    ],
)
def test_a_model_file_runs_and_its_saved_agent_carries_on(file, sampler, variable, tmp_path):
    path = str(MODELS / f"{file}.py")
    optimism = 0.0 if file == "pendulum" else 1e-6  # which spares it hundreds of plans
    options = ["--episodes=2", "--seed=0", "--draws=10", "--chains=1", f"--optimism={optimism}"]
    assert main(["run", path, *options, f"--out={tmp_path}", "--quiet"]) == 0
    with xr.open_datatree(tmp_path / "result.nc") as result:
        assert result.attrs["sampler"].startswith(sampler) and variable in result.posterior
    names = runpy.run_path(path)
    problem, env = (names["model_class"], names["prior"]), names["env"]
    whole = mops.run(mops.MOPS(*problem, optimism=optimism, seed=0), env, 3, False, record=False)
    rest = mops.run(mops.load(tmp_path / "agent.nc", *problem), env, 1, False, record=False)
    np.testing.assert_array_equal(rest.model_value, whole.model_value[2:])


def test_the_own_class_takes_forty_lines_and_only_public_names():
    source = OWN.read_text()
    assert len(source.splitlines()) <= 40
    nodes = list(ast.walk(ast.parse(source)))
    assert not any(isinstance(node, ast.ImportFrom) for node in nodes)
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in attributes if name.startswith("_")} == {"__init__"}


def test_the_own_class_keeps_the_contract():
    names = runpy.run_path(str(OWN))
    assert list(check_model_class(names["model_class"], names["prior"])) == list(CHECKS)


def test_the_own_class_matches_importance_sampling_and_not_the_density_without_optimism():
    names, rng, size = runpy.run_path(str(OWN)), np.random.default_rng(0), 100_000
    log = oracles.play_at_random(*oracles.riverswim(), horizon=6, episodes=4, seed=0)
    agent = mops.MOPS(names["model_class"], names["prior"], eta=0.1, optimism=0.08, seed=0)
    agent.tell(log)
    drawn = agent.sample_posterior(600, 2).posterior

    drift, R = rng.dirichlet(np.ones(3), (size, 3, 2)), rng.beta(0.5, 1, (size, 6, 2))
    P = np.zeros((size, 6, 2, 6))
    for state, zone in enumerate([0, 1, 1, 1, 1, 2]):
        for move in range(3):
            P[:, state, :, np.clip(state + move - 1, 0, 5)] += drift[:, zone, :, move]
    errors = R[:, log["state"], log["action"]] - log["reward"].to_numpy()
    fit = np.log(P[:, log["state"], log["action"], log["next_state"]]) - 0.1 * errors**2
    values = oracles.start_values(P, R, 20)
    plain, tilted = fit.sum(axis=1), fit.sum(axis=1) + 0.08 * 4 * values
    assert oracles.z_score(drawn["value"], values, tilted) < 4
    assert oracles.z_score(drawn["drift"][..., 0, 1, 2], drift[:, 0, 1, 2], tilted) < 4
    assert oracles.z_score(drawn["value"], values, plain) > 8
