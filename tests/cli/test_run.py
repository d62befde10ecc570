import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl import diagnostics, report, storage
from mops_ppl.cli import main
from mops_ppl.cli.output import FILES, Folder

RIVER = "mops_ppl/RiverSwim-v0"
MOPS = [sys.executable, "-c", "import sys; from mops_ppl.cli import main; sys.exit(main())"]
# `fault` runs in the environment's step, from the episode that HALT_AT names.
MODEL = """
import os, signal, time
import gymnasium as gym, numpy as np, pymc as pm, mops_ppl as mops

class Faulty(gym.Wrapper):
    keeps_model = True
    resets = 0
    def reset(self, **options):
        self.resets += 1
        return super().reset(**options)
    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.resets == int(os.environ.get("HALT_AT", -1)) + 1 and rest[1]:
            {fault}
        return observation, reward, *rest

env = Faulty(gym.make("mops_ppl/RiverSwim-v0"))
model_class = mops.Tabular.from_env(env)
with pm.Model() as prior:
    pm.Dirichlet("P", np.full(model_class.shapes["P"], {concentration}))
settings = dict(optimism=lambda seen: 0.01 / seen)
"""


class Finished(Exception):
    """The run is over and saved, and only the slow summary is left."""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def play(out, monkeypatch):
    """Run the command up to its summary. Return the saved run, or the status of a failure."""

    def stop(*_, **__):
        raise Finished

    def play(target, *options, episodes=20, out=out):
        monkeypatch.setattr(diagnostics, "summarise", stop)
        try:
            return main(["run", str(target), f"--episodes={episodes}", f"--out={out}", *options])
        except Finished:
            return storage.read(out / "agent.nc").run

    return play


def model_file(folder, fault="pass", concentration=0.5):
    path = folder / "model.py"
    path.write_text(MODEL.format(fault=fault, concentration=concentration))
    return path


def assert_same_episodes(run, other):
    names = [name for name, x in other.items() if x.dims == ("episode",)]
    assert "regret" in names
    xr.testing.assert_equal(run[names], other[names])


def error_line(capsys):
    [line] = [x for x in capsys.readouterr().err.splitlines() if not x.startswith("Episodes")]
    assert line.startswith("mops: error: ")
    return line


def test_a_run_prints_and_writes_its_result(out, capsys):
    options = "--horizon 20 --episodes 30 --seed 0 --generator uniform --draws 20 --chains 2"
    assert main(["run", "FrozenLake-v1", *options.split(), "--out", str(out)]) == 0
    printed = capsys.readouterr()
    assert "30/30" in printed.err
    for part in ("V* = 0.199133", "pi_M:", "executed policy:", "without optimism:", "ess_bulk"):
        assert part in printed.out
    assert {x.name for x in out.iterdir()} == set(FILES)
    assert len(pd.read_csv(out / "policy.csv")) == 20 * 16
    page = (out / "report.html").read_text(encoding="utf-8")
    command = "--episodes 30 --horizon 20 --generator uniform --seed 0 --draws 20 --chains 2"
    assert f"mops run FrozenLake-v1 {command} --out again" in page
    assert "seed 0" in page
    with xr.open_datatree(out / "result.nc") as result:
        assert result["posterior"]["value"].shape == (2, 20)
        assert f"pi_M: {result['run']['regret'].sum():.5g} in all" in printed.out
        assert str(diagnostics.verdict(result)) in printed.out
    assert mops.load(out / "agent.nc").n_episodes == 30


def test_kill_9_and_resume_equal_an_unbroken_run(play, out, tmp_path, monkeypatch):
    marker = tmp_path / "halted"
    model = model_file(tmp_path, f"open({str(marker)!r}, 'w').close(); time.sleep(600)")
    command = [*MOPS, "run", model, "--episodes=40", "--seed=5", "--save-every=0", f"--out={out}"]
    with monkeypatch.context() as child:
        child.setenv("HALT_AT", "25")
        process = subprocess.Popen(command)
    try:
        while not marker.exists() and process.poll() is None:
            time.sleep(0.05)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    assert 0 < storage.read(out / "agent.nc").run.sizes["episode"] < 25
    resumed = play(model, "--resume", episodes=40)
    assert_same_episodes(resumed, play(model, "--seed=5", episodes=40, out=tmp_path / "whole"))


@pytest.fixture
def terminal():
    """Let Ctrl-C through, which a shell turns off for a command in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("kind", ["SIGINT", "SIGTERM"])
def test_a_signal_keeps_the_finished_episodes(kind, play, out, tmp_path, monkeypatch, capsys):
    model = model_file(tmp_path, f"signal.raise_signal(signal.{kind})")
    with monkeypatch.context() as first:
        first.setenv("HALT_AT", "7")
        first.setattr(report, "write_outputs", lambda result, folder: [])
        options = ["--episodes=20", "--seed=1", "--draws=10", "--optimism=0", f"--out={out}"]
        assert main(["run", str(model), *options]) == 130
    printed = capsys.readouterr()
    assert "Continue with --resume" in printed.err
    assert "without optimism:" in printed.out
    assert "executed policy" not in printed.out
    assert storage.read(out / "agent.nc").run.sizes["episode"] == 7
    whole = play(model, "--seed=1", "--optimism=0", out=tmp_path / "whole")
    assert_same_episodes(play(model, "--resume", "--optimism=0"), whole)


def test_resume_takes_what_is_left_out_from_the_file(play, out, tmp_path):
    options = ["--horizon=6", "--reward-range", "0", "2", "--seed=2", "--generator=two-sample"]
    play(RIVER, *options, "--resume", episodes=8)
    (out / "report.html").write_text("of eight episodes")
    assert_same_episodes(play(RIVER, "--resume"), play(RIVER, *options, out=tmp_path / "whole"))
    assert not (out / "report.html").exists()
    assert play(RIVER, "--resume").sizes["episode"] == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([RIVER], "already holds a result (agent.nc). Give --resume"),
        ([RIVER, "--resume", "--seed=3"], "seed was 2 and is now 3"),
        ([RIVER, "--resume", "--horizon=5"], "horizon was 20 and is now 5"),
        ([RIVER, "--resume", "--episodes=2"], "already has 3 episodes"),
        (["FrozenLake-v1", "--resume"], "environment > id was mops_ppl/RiverSwim-v0"),
        ([RIVER, "--resume", '--reset-options={"a": 1}'], "reset options was"),
        ([RIVER, "--overwrite", "--reward-range", "2", "3"], "outside the reward range"),
    ],
)
def test_an_earlier_result_survives(options, message, play, out, capsys):
    play(RIVER, "--seed=2", episodes=3)
    before = (out / "agent.nc").read_bytes()
    capsys.readouterr()
    assert play(*options) == 1
    assert message in error_line(capsys)
    assert (out / "agent.nc").read_bytes() == before


def test_overwrite_replaces_the_result_and_nothing_else(play, out):
    play(RIVER, episodes=3)
    for name in ("policy.csv", "notes.txt", ".agent.nc.0a1b2c3d.tmp"):
        (out / name).touch()
    assert play(RIVER, "--overwrite", episodes=2).sizes["episode"] == 2
    assert {path.name for path in out.iterdir()} == {"agent.nc", "notes.txt"}


def test_a_changed_model_file_cannot_resume(play, tmp_path, capsys):
    play(model_file(tmp_path), episodes=3)
    capsys.readouterr()
    assert play(model_file(tmp_path, concentration=0.6), "--resume") == 1
    assert "The prior is not the one" in error_line(capsys)


def test_the_paper_preset_takes_the_length_of_the_run(play, out):
    play(RIVER, "--preset=paper", "--generator=q", episodes=5)
    assert storage.read(out / "agent.nc").settings["episodes"] == 5


def test_a_folder_that_cannot_be_used_is_refused_first(play, out, tmp_path, capsys):
    with Folder(str(out)):
        assert play("no such id") == 1
    assert "Another mops command is writing" in error_line(capsys)
    (tmp_path / "file").touch()
    assert play("no such id", out=tmp_path / "file") == 1
    assert "it is a file" in error_line(capsys)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["Nothing-v0"], "Cannot make the environment 'Nothing-v0'"),
        (["missing.py"], "no model file"),
        (["Blackjack-v1"], "--horizon H"),
        ([RIVER, "--discount=1.5"], "discount"),
        ([RIVER, "--reward-range", "1", "0"], "low < high"),
        ([RIVER, "--optimism=nan"], "optimism must be a finite number"),
        ([RIVER, "--sampler=enumerate"], "does not apply"),
    ],
)
def test_bad_options_get_one_line_and_leave_nothing(options, message, play, out, capsys):
    assert play(*options) == 1
    assert message in error_line(capsys)
    assert not list(out.iterdir())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward = float('nan')", "Episode 1, step 19, column 'reward': nan is not a finite"),
        ("reward = 7", "7 is outside the reward range"),
        ("observation = 6", "6 is not one of the 6 states"),
    ],
)
def test_a_bad_environment_gets_one_line(fault, message, play, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HALT_AT", "2")
    assert play(model_file(tmp_path, fault)) == 1
    assert message in error_line(capsys)


def test_rows_that_do_not_sum_to_one_get_one_line(play, tmp_path, capsys):
    model = tmp_path / "model.py"
    P, R = np.full((1, 2, 1, 2), 0.4).tolist(), np.zeros((1, 2, 1)).tolist()
    model.write_text(f"import mops_ppl as mops\nmodel_class = mops.Finite({P}, {R}, 3)\n")
    assert play(model) == 1
    assert "model.py, line 2: ValueError: The row P[0, 0, 0] sums to 0.8" in error_line(capsys)


def test_a_model_file_can_import_its_neighbours(play, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    model_file(tmp_path).rename(tmp_path / "my_river.py")
    (tmp_path / "model.py").write_text("from my_river import env, model_class")
    assert play(tmp_path / "model.py", episodes=2).sizes["episode"] == 2


def test_no_reward_range_is_needed(play):
    assert play("CliffWalking-v1", "--horizon=5", episodes=2)["episode_return"].max() <= -5


def test_a_discounted_continuing_run_resumes_and_is_reported(play, out, monkeypatch, capsys):
    command = ["run", RIVER, "--seed=0", "--draws=20", "--chains=2", f"--out={out}"]
    with monkeypatch.context() as first:
        first.setattr(report, "write_outputs", lambda result, folder: [])
        assert main([*command, "--steps=150", "--discount=0.9"]) == 0
    assert main([*command, "--steps=400", "--resume"]) == 0
    assert "400 steps. Mean reward" in capsys.readouterr().out
    assert list(pd.read_csv(out / "policy.csv"))[:2] == ["state", "action"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "--steps 400 --discount 0.9" in page
    assert "The task is continuing" in page
    assert play(RIVER, "--resume") == 1
    assert "Continue it with --steps" in error_line(capsys)


def test_reset_options_reach_the_environment_after_resuming_too(play, tmp_path):
    model = model_file(tmp_path)
    check = "assert options['options'] == {'start': 3}"
    model.write_text(model.read_text().replace("self.resets += 1", check))
    play(model, '--reset-options={"start": 3}', episodes=2)
    assert play(model, "--resume", episodes=4).sizes["episode"] == 4


def test_help_imports_no_pymc():
    script = (
        "import atexit, sys; from mops_ppl.cli import main\n"
        "slow = {'pymc', 'pytensor', 'numba', 'arviz'}\n"
        "atexit.register(lambda: print(slow & set(sys.modules)))\n"
        "main(['--help'])"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0].startswith("usage: mops")
    assert lines[-1] == "set()"


@pytest.mark.parametrize(("flag", "other"), [("--hope", "--no-hope"), ("--no-hope", "--hope")])
def test_hope_is_kept_on_resuming_and_is_in_the_command_that_repeats(flag, other, out, monkeypatch):
    monkeypatch.setattr("mops_ppl.report.files.render", lambda result: "")
    words = ["run", "mops_ppl/RiverSwim-v0", f"--out={out}", "--draws=5", "--chains=1", "--quiet"]
    assert main([*words, "--episodes=2", "--optimism=0.1", flag]) == 0
    assert main([*words, "--episodes=3", "--resume", other]) == 1
    assert main([*words, "--episodes=3", "--resume"]) == 0
    assert mops.load(out / "agent.nc").settings["hope"] is (flag == "--hope")
    assert flag in xr.load_dataset(out / "result.nc").attrs["command"].split()
