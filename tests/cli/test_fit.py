import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl.cli import main
from mops_ppl.decisions import compare
from mops_ppl.report import files

FINITE = """
import numpy as np, mops_ppl as mops
R = np.array([[[1.0, 0.0]], [[0.0, 1.0]]])
model_class = mops.Finite(np.ones((2, 1, 2, 1)), R, 1)
settings = dict(eta=1.0, optimism=5.0)
"""
OWN_PRIOR = """
import numpy as np, pymc as pm, mops_ppl as mops
model_class = mops.Tabular([(0, 1), (1, 1), (2, 2)], [0.5, 1.0], 2, rewards=np.zeros((3, 2)))
with pm.Model() as prior:
    pm.Dirichlet("P", np.ones((3, 2, 3)))
"""
HEADER = "episode,step,state,action,reward,next_state\n"


@pytest.fixture(scope="module")
def clinic():
    """Treating costs 0.2 and cures, and a well patient earns 1: it pays except at the last step."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(150):
        state = "ill"
        for step in range(2):
            action = rng.choice(["=treat", "wait"])
            following = "well" if action == "=treat" else state
            reward = (state == "well") - 0.2 * (action == "=treat")
            rows.append((f"p{episode}", step, state, action, reward, following))
            state = following
    return pd.DataFrame(rows, columns=HEADER.strip().split(","))


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Run the command without its report, which is slow to draw."""

    def fit(text, *options, model=None, out="out"):
        monkeypatch.setattr(files, "render", lambda result: "")
        monkeypatch.chdir(tmp_path)
        (tmp_path / "log.csv").write_text(text, "utf-8")
        if model:
            (tmp_path / "model.py").write_text(model)
            options = (*options, "--model=model.py")
        return main(["fit", "log.csv", "--out", out, "--draws=50", "--chains=2", *options])

    return fit


def test_a_log_gives_a_posterior_a_report_and_a_policy(clinic, tmp_path, capsys):
    clinic.to_parquet(tmp_path / "log.parquet")
    out = tmp_path / "out"
    assert main(["fit", str(tmp_path / "log.parquet"), "--out", str(out)]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in printed[:4]] == [
        "Expected",
        "value",
        "recommended",
        "logged",
    ]
    assert "The log supports a switch" in printed[4]
    assert {x.name for x in out.iterdir()} == {"agent.nc", "result.nc", "report.html", "policy.csv"}
    with xr.open_datatree(out / "result.nc") as result:
        posterior = result["posterior"]
        assert result.attrs["optimism_weight"] == 0
        assert float(posterior["value"].mean()) == pytest.approx(0.8, abs=0.1)
        assert posterior["P"].sel(state="ill", action="=treat", next_state="well").mean() > 0.95
        decision = compare(result["decision"]["policy_value"])
    returns = clinic.groupby("episode")["reward"].sum()
    assert decision["mean"].tolist() == pytest.approx([0.8, returns.mean()], abs=0.03)
    assert decision.loc["logged", "sd"] == pytest.approx(returns.sem(), rel=0.25)
    policy = pd.read_csv(out / "policy.csv").set_index(["step", "state"])
    assert policy.loc[[(0, "ill"), (1, "ill")], "action"].tolist() == ["'=treat", "wait"]
    tried = ((clinic["state"] == "ill") & (clinic["action"] == "=treat")).sum()
    assert policy.loc[(0, "ill"), "times_tried"] == tried
    assert policy.loc[(0, "ill"), "agreement"] > 0.95
    loaded = mops.load(out / "agent.nc").cautious_policy()
    assert [loaded(*row) for row in policy.index] == policy["action"].str.lstrip("'").tolist()


def test_own_policies_are_valued_beside_the_recommended_one(clinic, fit, tmp_path, capsys):
    log = clinic.rename(columns={"action": "drug"}).to_csv(index=False)
    (tmp_path / "coin.csv").write_text(
        "State;Action;Probability\nill;=treat;0,5\nill;wait;50%\nwell;wait;1\n"
    )
    assert fit(log, "--columns", "action=drug", out="first") == 0
    options = "--columns", "action=drug", "--policy=coin.csv", "--policy=first/policy.csv"
    assert fit(log, *options) == 0
    values = xr.load_dataset("out/result.nc", group="decision")["policy_value"]
    assert values.sel(policy="coin.csv").mean() == pytest.approx(0.4 - 0.05, abs=0.03)
    np.testing.assert_allclose(*values.sel(policy=["recommended", "first/policy.csv"]).T)
    capsys.readouterr()
    assert fit(log, *options, "--overwrite", out="first") == 1
    assert "which --policy names" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action\nill,wait\nwell,rest\n", "mine.csv: Row 3, column 'action': 'rest' is not"),
        ("state,action\nill,wait\n", "Policy 'mine.csv': it gives no action for state 'well'"),
        ("state,drug\nill,wait\n", "mine.csv: "),
    ],
)
def test_a_fault_in_an_own_policy_is_named(text, message, clinic, fit, tmp_path, capsys):
    (tmp_path / "mine.csv").write_text(text)
    assert fit(clinic.to_csv(index=False), "--policy=mine.csv") == 1
    assert message in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


def test_a_discount_gives_a_policy_without_steps_or_final_states(fit, capsys):
    rows = "".join(f"{k},0,on,{k % 2},{k % 2 + 1},{['on', 'off'][k % 2]}\n" for k in range(200))
    assert fit(HEADER + rows, "--discount=0.75", "--terminal", "off") == 0
    assert pd.read_csv("out/policy.csv").iloc[:, :2].to_dict("list") == {
        "state": ["on"],
        "action": [0],
    }
    values = xr.load_dataset("out/result.nc", group="decision")["policy_value"]
    np.testing.assert_allclose(values.mean(["chain", "draw"]), [4, 1.5 / 0.625], atol=0.1)


def test_each_group_gets_its_own_policy(fit, tmp_path):
    rows = "".join(
        f"{site},in,{k % 2},{int(k % 2 == site)}\n" for site in (0, 1) for k in range(80)
    )
    (tmp_path / "mine.csv").write_text("context,state,action\n0,in,1\n1,in,1\n")
    assert fit(f"site,state,action,reward\n{rows}", "--group=site", "--policy=mine.csv") == 0
    policy = pd.read_csv("out/policy.csv")
    assert policy[["context", "action", "times_tried"]].values.tolist() == [[0, 0, 40], [1, 1, 40]]
    values = xr.load_dataset("out/result.nc", group="decision")["policy_value"]
    np.testing.assert_allclose(values.mean(["chain", "draw"]), [1, 0.5, 0.5], atol=0.05)


def test_vector_states_get_a_recommendation_without_a_table(fit, capsys):
    x, action = np.random.default_rng(0).normal(size=(2, 200, 2)), np.tile(["on", "off"], 100)
    log = pd.DataFrame({"x": x[0, :, 0], "v": x[0, :, 1], "x2": x[1, :, 0], "v2": x[1, :, 1]})
    text = log.assign(action=action, reward=(action == "on") * 1.0).to_csv(index=False)
    assert fit(text, "--columns", "state=x,v", "next_state=x2,v2") == 0
    printed = capsys.readouterr().out
    assert "KNR" in printed and "no policy table" in printed
    values = xr.load_dataset("out/result.nc", group="decision")["policy_value"]
    np.testing.assert_allclose(values.mean(["chain", "draw"]), [1, 0.5], atol=0.05)


def test_shuffled_rows_in_another_form_give_the_same_result(clinic, fit, tmp_path):
    shuffled = clinic.sample(frac=1, random_state=0)
    assert fit(clinic.to_csv(index=False), out="a") == 0
    assert fit("Ward 3\n" + shuffled.to_csv(sep=";", decimal=","), out="b") == 0
    first, second = (xr.load_dataset(tmp_path / x / "result.nc", group="posterior") for x in "ab")
    xr.testing.assert_equal(first, second)
    assert (tmp_path / "a/policy.csv").read_bytes() == (tmp_path / "b/policy.csv").read_bytes()


def test_optimism_is_left_out_unless_asked_for(fit, capsys):
    assert fit(HEADER + "0,0,0,1,1,0\n", model=FINITE) == 0
    assert "without optimism:" in capsys.readouterr().out
    weights = mops.load("out/agent.nc").probabilities().values
    np.testing.assert_allclose(weights, np.array([1, np.e]) / (1 + np.e))
    assert fit(HEADER + "0,0,0,1,1,0\n", "--optimism=1", "--overwrite", model=FINITE) == 0
    assert "including optimism:" in capsys.readouterr().out


def test_a_model_file_gives_the_labels_and_the_prior(fit, capsys):
    rows = "".join(f'{k},0,"(0,1)",1,0,"[1, 1]"\n' for k in range(7))
    assert fit(HEADER + rows, "--draws=400", model=OWN_PRIOR) == 0
    assert "never tried" in capsys.readouterr().out
    P = xr.load_dataset("out/result.nc", group="posterior")["P"].sel(state="(0, 1)", action="1.0")
    np.testing.assert_allclose(P.mean(["chain", "draw"]), [0.1, 0.8, 0.1], atol=0.03)


@pytest.mark.parametrize(
    ("options", "model", "message"),
    [
        (["--reward-range", "0", "1"], None, "log.csv: Row 3, column 'reward': 5 is outside"),
        (["--horizon=1"], None, "log.csv: Row 3, column 'step': 1 is not a step of horizon 1"),
        (["--horizon=3000000"], None, "6,000,000 rows, and the limit is"),
        ([], FINITE.replace("R, 1)", "R, 2)"), "Row 3, column 'next_state': 4 is not one of"),
        (["--horizon=2"], FINITE, "model.py sets the horizon"),
        ([], "prior = None", "must define `model_class`"),
    ],
)
def test_errors_name_the_row_of_the_file(options, model, message, fit, tmp_path, capsys):
    assert fit(f"Title\n{HEADER}0,1,0,1,5,4\n0,0,0,0,0,0\n", *options, model=model) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list((tmp_path / "out").iterdir())


def test_measurements_in_place_of_labels_are_refused_before_memory_runs_out(fit, capsys):
    assert fit(HEADER + "".join(f"{k},0,{k}.5,0,0,{k}.25\n" for k in range(4000))) == 1
    assert "8,000 states in 4,000 rows" in capsys.readouterr().err


def test_an_earlier_result_is_not_overwritten_unasked(fit, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/policy.csv").write_text("mine")
    assert fit("not even read") == 1
    assert "already holds a result (policy.csv)" in capsys.readouterr().err
    assert (tmp_path / "out/policy.csv").read_text() == "mine"


def test_a_column_of_groups_is_pooled_and_each_gets_its_own_policy(fit, tmp_path, capsys):
    rng = np.random.default_rng(0)
    site, action = np.repeat(["north", "東京"], 200), rng.choice(["a", "b"], 400)
    reward = rng.normal((site == "north") == (action == "a"), 0.3)
    log = pd.DataFrame({"Site": site, "state": "ill", "action": action, "reward": reward})
    assert fit(log.to_csv(index=False), "--group", "site") == 0
    policy = pd.read_csv(tmp_path / "out" / "policy.csv")
    assert dict(zip(policy["context"], policy["action"], strict=True)) == {
        "north": "a",
        "東京": "b",
    }
    with xr.open_datatree(tmp_path / "out" / "result.nc") as result:
        means = result["posterior"]["R"].sel(state="ill").mean(["chain", "draw"])
        np.testing.assert_allclose(means.sel(group=["north", "東京"]), np.eye(2), atol=0.1)
        values = compare(result["decision"]["policy_value"])["mean"]
    assert values[["recommended", "logged"]].tolist() == pytest.approx([1, 0.5], abs=0.1)
    assert fit(log.to_csv(index=False), "--group", "clinic", out="other") == 1
    assert "clinic" in capsys.readouterr().err
