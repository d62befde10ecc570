"""What is easier to arrange without HTTP: failing disks, foreign files, refused starts."""

import socket
import sqlite3
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl.cli import main
from mops_ppl.service import guard, limits
from mops_ppl.service.limits import Refusal
from mops_ppl.service.schemas import NewStudy, Tell
from mops_ppl.service.store import Store
from mops_ppl.service.studies import Studies
from tests.service.harness import RIVER, tell_locally


def step(reward):
    return {"step": [0], "state": [0], "action": [1], "reward": [reward], "next_state": [1]}


def new(studies, name="river", model_class=RIVER):
    studies.create(NewStudy.model_validate({"name": name, "model_class": model_class}))
    return studies


def tell(studies, batch, reward):
    return studies.tell("river", Tell.model_validate({"id": batch, "transitions": step(reward)}))


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([0.1, 0.7, 2.0]), st.booleans()))
)
def test_the_first_valid_batch_of_each_id_counts_whatever_the_restarts(tmp_path_factory, events):
    store = Store(tmp_path_factory.mktemp("store") / "studies.sqlite")
    studies, counted = new(Studies(store, {})), {}
    for batch, reward, restart in events:
        studies = Studies(store, {}) if restart else studies
        if reward <= 1 and counted.setdefault(batch, reward) == reward:
            assert tell(studies, batch, reward)["episodes"] == len(counted)
        else:
            with pytest.raises(Refusal if batch in counted else ValueError):
                tell(studies, batch, reward)
    agent = mops.MOPS(mops.Tabular(6, 2, 20))
    for reward in counted.values():
        tell_locally(agent, step(reward))
    np.testing.assert_equal(
        studies["river"].agent.posterior.target.data(), agent.posterior.target.data()
    )
    store.close()


def test_a_failed_commit_leaves_nothing_in_the_agent(tmp_path):
    studies = new(Studies(store := Store(tmp_path / "studies.sqlite"), {}))

    def no_commit(action, name, *_):
        return sqlite3.SQLITE_DENY if name == "COMMIT" else sqlite3.SQLITE_OK

    store._db.set_authorizer(no_commit)
    with pytest.raises(sqlite3.Error):
        tell(studies, "a", 0.5)
    store._db.set_authorizer(None)
    assert tell(studies, "a", 0.5) == {"episodes": 1, "repeated": False, "policy": None}


def test_the_number_of_studies_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STUDIES", 1)
    studies = new(new(Studies(Store(tmp_path / "studies.sqlite"), {})))
    with pytest.raises(Refusal, match="number of studies"):
        new(studies, "second")


def test_another_programs_file_is_left_alone(tmp_path):
    (tmp_path / "text").write_text("These are no studies. " * 20)
    other = sqlite3.connect(tmp_path / "other")
    other.execute("CREATE TABLE theirs (x)")
    other.close()
    for path in (tmp_path / "text", tmp_path / "other"):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="Cannot keep studies"):
            Store(path)
        assert path.read_bytes() == before


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Start the command where it cannot bind anything, and return its complaint."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MOPS_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to bind."))

    def start(*arguments):
        assert main(["serve", *arguments]) == 1
        assert not list(tmp_path.iterdir())
        return capsys.readouterr().err

    return start


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.test"])
def test_other_addresses_need_a_token(refused, host):
    assert "needs a token" in refused("--host", host)
    guard.check_address(host, "a-token-for-this-test")


@pytest.mark.parametrize("token", ["", "short", "long enough but with spaces"])
def test_a_weak_token_is_refused(refused, monkeypatch, token):
    monkeypatch.setenv("MOPS_TOKEN", token)
    assert "16 or more" in refused()


def test_mistakes_at_the_start(refused):
    assert "no model file" in refused("missing.py")
    assert "0 to 65535" in refused("--port", "70000")


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "mops_ppl[serve]" in refused()
