import errno
import functools
import json
import os
import shutil
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl import loading, presets, storage
from mops_ppl.storage.atomic import replace_file
from mops_ppl.storage.identity import behaviour

ROW = {"episode": 0, "step": 0, "state": 0, "action": 1, "reward": 0.5, "next_state": 1}


def river():
    return gym.make("mops_ppl/RiverSwim-v0")


def candidates(n_models=12):
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(6), (n_models, 6, 2))
    return mops.Finite(P, rng.random((n_models, 6, 2)), 20, rng.random(n_models))


def dirichlet_prior(model_class, concentration=0.5, a=1.0, b=2.0):
    with pm.Model(coords=model_class.coords) as prior:
        alpha = np.full(model_class.shapes["P"], concentration)
        pm.Dirichlet("P", alpha, dims=model_class.dims["P"])
        pm.Beta("R", a, b, dims=model_class.dims["R"])
    return prior


class Slip(mops.FiniteStateClass):
    pay, belief = 1.0, 2.0

    def __init__(self):
        super().__init__(2, 2, 3)
        self.dims = {"slip": ()}

    def default_prior(self, name):
        return pm.Beta("slip", 1, self.belief)

    def tables(self, parameters):
        aimed = np.broadcast_to(np.eye(2), (2, 2, 2))
        P = aimed + parameters["slip"] * (1 - 2 * aimed)
        return P, pt.constant(np.array([[0, 0], [0, self.pay]]))


def assert_same_episodes(agent, other):
    pairs = zip(agent.posterior.history.since(0), other.posterior.history.since(0), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.nc"


@pytest.fixture(scope="module")
def saved_file(tmp_path_factory):
    agent = mops.MOPS(mops.Tabular.from_env(river()), seed=1)
    path = tmp_path_factory.mktemp("saved") / "agent.nc"
    agent.save(path, mops.run(agent, river(), 30, progressbar=False))
    return path


@pytest.mark.parametrize(
    ("make_class", "settings", "sampler"),
    [
        (candidates, {}, "enumerate"),
        (candidates, {"preset": "paper", "episodes": 24, "generator": "uniform"}, "enumerate"),
        (lambda: mops.Tabular.from_env(river()), {}, "conjugate"),
        (lambda: mops.Tabular.from_env(river()), {"generator": "two-sample"}, "conjugate"),
        (lambda: mops.Tabular.from_env(river(), per_step=True), {"optimism": 0.2}, "conjugate"),
    ],
)
@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
def test_a_resumed_run_equals_an_unbroken_one(make_class, settings, sampler, path):
    unbroken = mops.MOPS(make_class(), seed=3, **settings)
    whole = mops.run(unbroken, river(), 24, progressbar=False)
    agent, parts = mops.MOPS(make_class(), seed=3, **settings), []
    for episodes in (1, 11, 12):
        agent.save(path)
        agent = mops.load(path)
        parts.append(mops.run(agent, river(), episodes, progressbar=False))
    assert agent.sampler.name == sampler
    assert agent.settings == unbroken.settings
    for name in ("model_value", "episode_return", "regret"):
        np.testing.assert_array_equal(np.concatenate([x[name] for x in parts]), whole[name])
    assert_same_episodes(agent, unbroken)
    assert agent.online_to_batch_policy().value == unbroken.online_to_batch_policy().value


def test_nuts_resumes_draw_for_draw(path):
    agent = mops.MOPS(Slip(), seed=0)
    assert agent.sampler.name == "nuts"

    def rounds(learner):
        values = []
        for number in range(6):
            values.append(learner.ask(0).value)
            learner.tell([ROW | {"next_state": int(number % 3 > 0)}])
        return values

    rounds(agent)
    agent.save(path)
    expected = rounds(agent)
    assert len(set(expected)) > 1
    assert rounds(mops.load(path, Slip())) == expected


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Discrete(3, start=-1),
        gym.spaces.MultiDiscrete([[2, 1], [1, 3]], dtype=np.int32, start=[[0, 5], [-1, 0]]),
        gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.MultiDiscrete([2, 2])]),
    ],
)
def test_labels_from_gymnasium_come_back_the_same(space, path):
    labels = mops.Tabular.from_env(_env_with(space), 2).actions.labels
    mops.MOPS(mops.Tabular(["a", "1", 1, 2.5, None], labels, 2)).save(path)
    loaded = mops.load(path).model_class
    assert loaded.states.labels == ["a", "1", 1, 2.5, None]
    assert repr(loaded.actions.labels) == repr(labels)
    assert all(space.contains(action) for action in loaded.actions.labels)


def _env_with(space):
    env = gym.Env()
    env.observation_space = env.action_space = space
    return env


def test_a_prior_must_be_passed_again_and_be_the_same(path):
    model_class = mops.Tabular(2, 2, 3)
    agent = mops.MOPS(model_class, dirichlet_prior(model_class), seed=0)
    agent.tell([ROW])
    agent.ask(0)
    agent.save(path)
    with pytest.raises(ValueError, match=r"your own prior.*prior=\.\.\."):
        mops.load(path)
    for changed in ({"concentration": 0.50001}, {"a": 2.0, "b": 1.0}):
        with pytest.raises(ValueError, match="The prior is not the one"):
            mops.load(path, prior=dirichlet_prior(model_class, **changed))
    with pm.Model() as respelt:
        pm.Beta("R", 1, 2, shape=(2, 2))
        pm.Dirichlet("P", 0.5 * np.ones((2, 2, 2)))
    assert mops.load(path, prior=respelt).ask(0).value == agent.ask(0).value
    other = mops.load(path, prior=dirichlet_prior(model_class, 3.0), strict=False)
    assert_same_episodes(other, agent)


def fenced(limit=0.99, weights=(0.2, 0.3, 0.5), seen=1.0):
    with pm.Model() as prior:
        kind = pm.Categorical("kind", np.array(weights))
        level = pm.Beta("level", 2 + kind, 2)
        pm.Potential("fence", pt.where(level > limit, -np.inf, 0.0))
        pm.Normal("survey", level, 1, observed=pm.Data("seen", seen))
        pm.Deterministic("R", level * np.ones((2, 2)))
    return prior


@pytest.mark.parametrize("changed", [{"limit": 0.98}, {"weights": (0.3, 0.2, 0.5)}, {"seen": 2.0}])
def test_a_constant_that_one_point_cannot_see_is_a_mismatch_too(changed, path):
    mops.MOPS(mops.Tabular(2, 2, 3), fenced(), sampler="nuts").save(path)
    assert mops.load(path, prior=fenced()).sampler.name == "nuts"
    with pytest.raises(ValueError, match="The prior is not the one"):
        mops.load(path, prior=fenced(**changed))


def test_a_prior_is_recognised_under_other_library_versions(path, monkeypatch):
    model_class = mops.Tabular(2, 2, 3)
    with monkeypatch.context() as earlier:
        earlier.setattr(behaviour, "_LIBRARIES", "pymc 0")
        earlier.setattr(behaviour, "_constants", lambda graph: "another graph")
        mops.MOPS(model_class, dirichlet_prior(model_class)).save(path)
    assert mops.load(path, prior=dirichlet_prior(model_class)).n_episodes == 0
    with pytest.raises(ValueError, match="terms > R differs"):
        mops.load(path, prior=dirichlet_prior(model_class, b=2.1))


def test_an_own_class_must_be_passed_again_and_be_the_same(path, monkeypatch):
    mops.MOPS(Slip()).save(path)
    with pytest.raises(ValueError, match="your own model_class"):
        mops.load(path)
    with pytest.raises(ValueError, match="was Slip and is now Tabular"):
        mops.load(path, mops.Tabular(2, 2, 3))
    for name, where in (("pay", "rewards differs"), ("belief", "default prior")):
        with monkeypatch.context() as edit, pytest.raises(ValueError, match=where):
            edit.setattr(Slip, name, 0.9)
            mops.load(path, Slip())


def test_a_builtin_class_that_is_passed_must_match(path):
    mops.MOPS(candidates()).save(path)
    mops.load(path).save(path)
    assert mops.load(path, candidates()).model_class.n_models == 12
    with pytest.raises(ValueError, match="P differs"):
        mops.load(path, candidates(11))


def test_what_the_agent_never_had_is_refused(saved_file):
    model_class = mops.Tabular.from_env(river())
    with pytest.raises(ValueError, match=r"prior is not the one.*the default"):
        mops.load(saved_file, prior=dirichlet_prior(model_class))
    with pytest.raises(ValueError, match="optimism is not the one"):
        mops.load(saved_file, optimism=lambda seen: 0.1)


def sometimes_twice(turn, share):
    if turn.rng.random() < share:
        turn.draw()
    return turn.policy(turn.draw())


def test_functions_must_be_passed_again_and_be_the_same(path):
    def functions(share=0.5, scale=0.1):
        generator = functools.partial(sometimes_twice, share=share)
        return {"generator": generator, "optimism": lambda seen: [scale, scale / 2][seen - 1]}

    agent = mops.MOPS(candidates(), **functions())
    agent.tell([ROW])
    agent.save(path)
    with pytest.raises(ValueError, match="your own generator and optimism"):
        mops.load(path)
    with pytest.raises(ValueError, match=r"share was 0\.5 and is now 0\.6"):
        mops.load(path, **functions(share=0.6))
    with pytest.raises(ValueError, match=r"episode 1 was 0\.1 and is now 0\.2"):
        mops.load(path, **functions(scale=0.2))
    assert mops.load(path, **functions()).ask(0).value == agent.ask(0).value


def test_fingerprints_do_not_depend_on_the_process(path):
    source = (
        "import pymc as pm, mops_ppl as mops\n"
        "class Mine(mops.Tabular): pass\n"
        "with pm.Model() as prior: pm.Beta('R', pm.Gamma('a', 2, 1), 3, shape=(2, 2))\n"
        "own = dict(prior=prior, generator=lambda turn: turn.policy(turn.draw()))\n"
        "own |= dict(model_class=Mine(list('ab'), 2, 3), optimism=lambda seen: 0.3 / seen)\n"
    )
    script = f"{source}mops.MOPS(**own, seed=7).save({str(path)!r})"
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    names = {}
    exec(source, names)
    assert mops.load(path, **names["own"]).seed == 7


def test_the_run_is_in_the_same_file(saved_file):
    assert storage.read(saved_file).run["regret"].sizes == {"episode": 30}


def test_the_layout_is_plain_netcdf(saved_file):
    with xr.open_datatree(saved_file) as tree:
        assert json.loads(tree.attrs["settings"])["seed"] == 1
        assert json.loads(tree["model_class"].attrs["description"])["class"] == "Tabular"
        assert tree["episodes"]["reward"].sizes == {"row": 600}
        assert tree["episodes"]["length"].values.tolist() == [20] * 30


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setattr(loading, "sampler_code", lambda name: f"{name} of a later release")
    return monkeypatch


def test_another_release_keeps_the_data_and_restarts_the_sampler(saved_file, path, later_release):
    saved = storage.read(saved_file)
    chains = {"chains": np.array(1), "chain0.unheard_of": np.arange(3)}
    storage.write(path, saved._replace(chains=chains))
    with pytest.warns(UserWarning, match=r"starts afresh, so draws will differ[^,]*$"):
        agent = mops.load(path)
    np.testing.assert_equal(agent.posterior.history.since(0), saved.episodes)
    assert np.isfinite(agent.ask(0).value)


def beta_rewards(a=1, b=2, usual=mops.Tabular.default_prior):
    def default_prior(self, name):
        return pm.Beta("R", a, b, dims=self.dims["R"]) if name == "R" else usual(self, name)

    return default_prior


@pytest.mark.parametrize(
    ("holder", "name", "later", "message"),
    [
        (presets, "default_eta_prime", lambda *_: 0.123, r"eta_prime was .* is now 0\.123"),
        (presets, "default_eta", lambda *_: 1.23, r"eta was .* is now 1\.23"),
        (presets, "default_optimism", lambda *_: lambda seen: 12.3, r"optimism .* is now 12\.3"),
        (mops.Tabular, "generator_for", lambda *_: "design", "generator was .* is now design"),
        (mops.Tabular, "default_prior", beta_rewards(), "the default prior is this release's"),
    ],
)
def test_a_changed_default_is_named(holder, name, later, message, path, later_release):
    mops.MOPS(mops.Tabular(2, 2, 3)).save(path)
    with warnings.catch_warnings(action="error"):
        mops.load(path)
    later_release.setattr(holder, name, later)
    with pytest.warns(UserWarning, match=message):
        mops.load(path)


def test_a_changed_constant_of_the_default_prior_is_noticed(path, later_release):
    later_release.setattr(mops.Tabular, "default_prior", beta_rewards(a=1, b=2))
    mops.MOPS(mops.Tabular(2, 2, 3)).save(path)
    later_release.setattr(mops.Tabular, "default_prior", beta_rewards(a=2, b=1))
    with pytest.warns(UserWarning, match="the default prior"):
        mops.load(path)


def test_what_the_user_set_does_not_follow_a_later_default(path, later_release):
    model_class = mops.Tabular(2, 2, 3)
    mops.MOPS(model_class, dirichlet_prior(model_class), eta_prime=0.5).save(path)
    later_release.setattr(presets, "default_eta_prime", lambda *_: 0.123)
    later_release.setattr(mops.Tabular, "default_prior", beta_rewards())
    with warnings.catch_warnings(action="error"):
        agent = mops.load(path, prior=dirichlet_prior(model_class))
    assert agent.posterior.target.eta_prime == 0.5


@pytest.mark.filterwarnings("ignore:The agent was saved by another release")
def test_a_version_1_file_recognises_its_prior():
    def load(top):
        with pm.Model() as prior:
            pm.Uniform("R", -1, top, shape=(2, 2))
        return mops.load(Path(__file__).with_name("version_1_own_prior.nc"), prior=prior)

    agent = load(0.5)
    assert (agent.seed, agent.n_episodes, agent.settings["optimism"]) == (12, 2, None)
    with pytest.raises(ValueError, match="The prior is not the one"):
        load(0.6)


@pytest.mark.filterwarnings("ignore:The agent was saved by another release")
def test_the_version_1_fixture_opens_whole():
    agent = mops.load(path := Path(__file__).with_name("version_1.nc"))
    assert agent.settings == {
        "preset": "practical",
        "episodes": None,
        "eta": 2.0,
        "eta_prime": 0.5,
        "optimism": 0.1,
        "hope": None,
        "generator": "two-sample",
        "sampler": "auto",
        "seed": 11,
    }
    model_class, episodes = agent.model_class, agent.posterior.history.since(0)
    assert model_class.states.labels == [("low", 0), ("high", 1)]
    assert model_class.actions.labels == ["wait", "treat"]
    assert (model_class.horizon, model_class.reward_range) == (3, (-1, 1))
    assert episodes.reward.tolist() == [0.25, 1.0, -0.5]
    assert episodes.keep.tolist() == [True, True, False]
    assert episodes.context.tolist() == [0, 1]
    counts = agent.posterior.target.data()["transition_count"]
    assert np.argwhere(counts).tolist() == [[0, 1, 1], [1, 0, 2]]
    assert storage.read(path).run["episode_return"].values.tolist() == [1.25, -0.5]
    assert agent.ask(("low", 0))(0, ("low", 0)) in ("wait", "treat")


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9, 0.9999])
def test_a_cut_file_gets_a_clear_error(saved_file, path, share):
    content = saved_file.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="cut short"):
        mops.load(path)


def test_a_flipped_bit_in_the_data_gets_a_clear_error(saved_file, path):
    with h5py.File(saved_file) as file:
        chunk = file["episodes/reward"].id.get_chunk_info(0)
    content = bytearray(saved_file.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        mops.load(path)


def test_foreign_and_later_files_get_a_clear_error(saved_file, path):
    path.write_text("episode,step\n")
    with pytest.raises(ValueError, match="no saved agent"):
        mops.load(path)
    xr.Dataset({"x": ("t", [1.0])}).to_netcdf(path)
    with pytest.raises(ValueError, match="a netCDF file, but no saved agent"):
        mops.load(path)
    shutil.copy(saved_file, path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        mops.load(path)


def test_codes_out_of_range_never_reach_compiled_code(saved_file, path):
    saved = storage.read(saved_file)
    saved.episodes.next_state[5] = 6
    storage.write(path, saved)
    with pytest.raises(ValueError, match="'next_state' does not fit the 6 states"):
        mops.load(path)


def test_a_failed_save_leaves_the_earlier_file_and_no_litter(saved_file, path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(saved_file, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*agent\.nc'"):
        mops.MOPS(candidates()).save(path)
    assert path.read_bytes() == saved_file.read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_private_file_private(saved_file, path):
    path.touch(0o600)
    mops.load(saved_file).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def structured():
    return mops.Tabular(
        ["a", "b", "out"],
        ["stay", "go"],
        None,
        discount=0.9,
        allowed={"b": ["go"]},
        possible=lambda state, action: [state] if action == "stay" else ["b", "out"],
        terminal=["out"],
        reward_range=None,
    )


def assert_structured(agent):
    model_class = agent.model_class
    assert (model_class.horizon, model_class.discount) == (None, 0.9)
    assert model_class.allowed.tolist() == [[True, False], [False, True], [False, False]]
    assert model_class.terminal.tolist() == [False, False, True]
    np.testing.assert_equal(model_class.possible, structured().possible)
    assert agent.posterior.history.since(0).reward.tolist() == [7.5]


def test_a_structure_and_the_masks_that_narrowed_it_come_back(path):
    agent = mops.MOPS(structured(), seed=0)
    agent.tell([ROW | {"state": "a", "action": "go", "reward": 7.5, "next_state": "out"}])
    agent.restrict("a", [True, False])
    agent.save(path)
    assert_structured(mops.load(path))
    assert_structured(loaded := mops.load(path, structured()))
    assert loaded.ask("a").value == agent.ask("a").value


@pytest.mark.filterwarnings("ignore:The agent was saved by another release")
def test_the_version_2_fixture_opens_whole():
    """The test above wrote it, when that version was new. It is never made again."""
    assert_structured(mops.load(Path(__file__).with_name("version_2.nc")))


def test_a_class_too_large_for_dense_tables_is_saved_and_loaded(path):
    class Ring(mops.Tabular):
        pass

    for kind in (mops.Tabular, Ring):
        ring = kind(20_000, 1, 3, possible=lambda state, action: [state, (state + 1) % 20_000])
        mops.MOPS(ring).save(path)
        assert mops.load(path, ring).model_class.n_states == 20_000


def test_a_folder_that_cannot_be_synced_is_no_failure(path, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    replace_file(path, b"new")
    assert path.read_bytes() == b"new"
