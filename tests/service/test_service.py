"""The service as a client sees it. Every server here is a real process on loopback."""

import asyncio
import http.client
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
import psutil
import pymc as pm
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl.service import hosts, limits
from mops_ppl.service.replica import read_models
from mops_ppl.service.schemas import NewStudy, Tell
from mops_ppl.service.store import Store
from mops_ppl.service.studies import Studies
from mops_ppl.storage import describe_class
from tests.service.harness import (
    RIVER,
    Client,
    Server,
    play,
    river_env,
    survive_kills,
    tell_locally,
    wait_for,
)

STEP = {"step": [0], "state": [0], "action": [1], "reward": [0.5], "next_state": [1]}
ENDLESS = f"posterior?draws={limits.DRAWS}&chains={limits.CHAINS}"
MODEL = """
import numpy as np, pymc as pm
import mops_ppl as mops

model_class = mops.Tabular(6, 2, 20)
with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("P", np.ones(model_class.shapes["P"]), dims=model_class.dims["P"])
settings = {"optimism": lambda seen: 0.01 / seen}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "flat.py").write_text(MODEL)
    with Server(folder, folder / "flat.py") as server:
        # Studies, and their analyses, go on with the file as it was at the start.
        (folder / "flat.py").write_text("raise SystemExit")
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def client(server):
    return Client(server)


def create(client, name, model_class=RIVER, **settings):
    client("/studies", {"name": name, "model_class": model_class, "settings": settings})
    return f"/studies/{name}"


@pytest.fixture
def study(client):
    yield create(client, "study", seed=0)
    assert client.request("DELETE", "/studies/study")[0] == 204


def table_of(policy, states):
    return [[policy(step, s) for s in states] for step in range(policy.model_class.horizon)]


def test_eight_clients_and_twenty_kills(tmp_path):
    assert survive_kills(tmp_path, kills=20)["tells cut off"] > 0


@pytest.mark.parametrize("generator", ["q", "uniform"])
def test_served_policies_are_the_agents_own(client, generator):
    study = create(client, generator, seed=5, generator=generator)
    agent, env = mops.MOPS(mops.Tabular(6, 2, 20), seed=5, generator=generator), river_env(0)
    served = client(f"{study}/ask", {"context": 0})
    for episode in range(10):
        policy = agent.ask(0)
        assert served["actions"] == table_of(policy, range(6))
        assert (served["value"], served["probe_step"]) == (policy.value, policy.probe_step)
        assert client(f"{study}/policies/{served['id']}", {"step": 3, "state": 2}) == {
            "action": policy(3, 2)
        }
        tell_locally(agent, transitions := play(env, served["actions"]))
        batch = {"id": str(episode), "transitions": transitions, "ask": {"context": 0}}
        served = client(f"{study}/tell", batch)["policy"]


def test_a_model_files_posterior_is_the_agents_own(client):
    assert client("/catalogue")["models"] == ["flat"]
    client("/studies", {"name": "flat", "model": "flat", "settings": {"seed": 2}})
    river = mops.Tabular(6, 2, 20)
    with pm.Model(coords=river.coords) as prior:
        pm.Dirichlet("P", np.ones(river.shapes["P"]), dims=river.dims["P"])
    agent = mops.MOPS(river, prior, seed=2, optimism=lambda seen: 0.01 / seen)
    # The second pass finds the analysis process with an agent that is behind.
    for count, optimism in enumerate([True, False]):
        client("/studies/flat/tell", {"id": str(count), "transitions": STEP})
        tell_locally(agent, STEP)
        local = agent.sample_posterior(40, 2, optimism=optimism)
        query = f"draws=40&chains=2&optimism={optimism}"
        xr.testing.assert_equal(client.draws("flat", query)["posterior"], local["posterior"])
        served = client(f"/studies/flat/posterior?{query}&var_names=value&var_names=R")
        expected = az.summary(local, var_names=["value", "R"], round_to="none")
        assert served["summary"] == expected.to_dict("index")
        assert (served["episodes"], served["optimism"]) == (count + 1, optimism)
    status, problem = client.request("GET", f"/studies/flat/posterior?{query}&var_names=Q")
    assert (status, problem["detail"][:27]) == (422, "There are no draws of ['Q']")


def test_a_finite_class_gives_exact_weights(client):
    rng = np.random.default_rng(0)
    finite = mops.Finite(rng.dirichlet(np.ones(2), (3, 2, 2)), rng.random((3, 2, 2)), 2)
    study = create(client, "finite", describe_class(finite, inline=True).tree)
    client(f"{study}/tell", {"id": "a", "transitions": STEP})
    tell_locally(agent := mops.MOPS(finite), STEP)
    served = client(f"{study}/posterior?draws=10&optimism=true")
    assert served["probabilities"] == agent.probabilities().values.tolist()


def test_continuous_states_are_served_one_action_at_a_time(client):
    arguments = {"Q": [[1, 0], [0, 1]], "R": [[1]], "horizon": 3, "state_scale": 1}
    study = create(client, "lqr", {"class": "LQR", "arguments": arguments}, seed=1)
    agent, state = mops.MOPS(mops.LQR(**arguments), seed=1), [0.5, -0.25]
    row = {"state": [state], "action": [[0.1]], "reward": [-0.3], "next_state": [[0.4, 0]]}
    client(f"{study}/tell", {"id": "a", "transitions": STEP | row})
    tell_locally(agent, STEP | row)
    served = client(f"{study}/ask", {"context": state})
    assert served["actions"] is None
    action = client(f"{study}/policies/{served['id']}", {"step": 0, "state": state})["action"]
    assert action == agent.ask(state)(0, state).tolist()


def test_labels_pass_through_and_stay_text_in_the_report(client):
    states, actions = ["<script>x</script>", "é", [0, 1]], ["wait", [1, 2]]
    arguments = {"n_states": states, "n_actions": actions, "horizon": 2}
    study = create(client, "labels", {"class": "Tabular", "arguments": arguments})
    assert client(study)["states"] == states
    table = client(f"{study}/ask", {"context": "é"})["actions"]
    assert all(action in actions for row in table for action in row)
    row = {"state": states[:1], "action": [[1, 2]], "next_state": [[0, 1]]}
    client(f"{study}/tell", {"id": "'; DROP TABLE batches; --", "transitions": STEP | row})
    page = client(f"{study}/report?draws=50&chains=2").decode()
    assert f"study {study.rpartition('/')[2]} ·" in page
    assert "<html" in page
    assert "<script>x" not in page
    assert "default-src 'none'" in client.response.getheader("Content-Security-Policy")


def test_a_retry_counts_once_and_other_content_is_a_conflict(client, study):
    def tell(transitions):
        return client.request("POST", f"{study}/tell", {"id": "a", "transitions": transitions})

    assert tell(STEP | {"reward": [1.0]})[1] == {"episodes": 1, "repeated": False, "policy": None}
    rewritten = dict(reversed((STEP | {"reward": [1], "state": [0.0]}).items()))
    assert tell(rewritten)[1] == {"episodes": 1, "repeated": True, "policy": None}
    assert tell(STEP)[0] == 409
    assert client.batches("study") == [{"id": "a", "transitions": STEP | {"reward": [1.0]}}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": STEP | {"state": [6]}}, "Row 0, column 'state'"),
        ({"transitions": STEP | {"reward": [2]}}, "outside the reward range"),
        ({"transitions": STEP | {"reward": [float("nan")]}}, "not JSON"),
        ({"transitions": STEP | {"reward": ["1"]}}, "transitions.reward.0"),
        ({"transitions": STEP | {"action": []}}, "equally long"),
        ({"transitions": STEP | {"done": [True]}}, "Does it mark true endings"),
        ({"transitions": STEP | {"step": [10**400]}}, "not a number"),
        ({"transitions": STEP | {"rewrad": [1]}}, "transitions.rewrad"),
        ({"transitions": {k: x * 2 for k, x in STEP.items()} | {"step": [0, 1]}}, "Row 0.*row 1"),
        ({"ask": {"context": 0, "action_mask": [0, 0]}}, "no action"),
        ({"id": "\ud800"}, "not JSON"),
        ({"ask": {"context": 6}}, "6 is not one of"),
    ],
)
def test_a_refused_tell_changes_nothing(client, study, changes, message):
    batch = {"id": "a", "transitions": STEP}
    status, problem = client.request("POST", f"{study}/tell", batch | changes)
    assert status == 422
    assert re.search(message, problem["detail"])
    assert client.batches("study") == []
    assert client(f"{study}/tell", batch) == {"episodes": 1, "repeated": False, "policy": None}


def test_creating_again_is_harmless_and_redefining_is_refused(client):
    body = {"name": "twice", "model_class": RIVER}
    (first, made), (second, found) = (client.request("POST", "/studies", body) for _ in range(2))
    assert (first, second, made) == (201, 200, found)
    assert client.request("POST", "/studies", body | {"settings": {"eta": 1}})[0] == 409


def test_a_deleted_studys_name_starts_afresh(client):
    for episodes in (2, 1):
        study = create(client, "reborn")
        for count in range(episodes):
            client(f"{study}/tell", {"id": str(count), "transitions": STEP})
        assert client(f"{study}/posterior?draws=10&chains=1")["episodes"] == episodes
        client.request("DELETE", study)
        assert client.request("GET", study)[0] == 404


def tabular(**changes):
    return {"model_class": RIVER | {"arguments": RIVER["arguments"] | changes}}


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({}, 422, "either"),
        ({"model": "models/riverswim.py"}, 422, "named when it starts"),
        ({"model": "flat", "name": "../up"}, 422, "body.name"),
        ({"model": "flat", "settings": {"optimism": "lambda n: 0"}}, 422, "settings.optimism"),
        ({"model_class": {"class": "os.system", "arguments": {}}}, 422, "none of the classes"),
        (tabular(colour=1), 422, "colour"),
        (tabular(terminates="false"), 422, "'terminates' must be true or false"),
        (tabular(reward_range="01"), 422, "'reward_range' has the wrong type"),
        (tabular(rewards=[["0", "1"]] * 6), 422, "'rewards' has the wrong type"),
        (tabular(discount=True), 422, "'discount' must be a number"),
        (tabular(rewards={"user": "f"}), 422, "user's own"),
        (tabular(horizon=10**7), 413, "limit is 100,000"),
        (tabular(n_states=5000), 413, "limit is 25,000,000"),
        (tabular(n_states=1000, horizon=10**5), 413, "horizon times the states"),
        (tabular(n_states=10**12), 422, "limit"),
    ],
)
def test_bad_studies(client, body, status, message):
    answer = client.request("POST", "/studies", {"name": "bad"} | body)
    assert answer[0] == status
    assert message in answer[1]["detail"]
    assert "bad" not in client("/studies")


def test_a_large_body_is_refused_before_it_is_sent(client, study):
    headers = {"Content-Length": str(limits.BODY_BYTES + 1)}
    assert Client(client.server).request("POST", f"{study}/tell", None, headers)[0] == 413


@pytest.mark.parametrize("path", ["/studies", "/studies/study/tell"])
def test_a_large_body_of_unstated_length_is_refused(client, study, path):
    chunks = [b" " * 2**20] * (limits.BODY_BYTES // 2**20 + 1)
    assert Client(client.server).request("POST", path, iter(chunks))[0] == 413


@pytest.mark.parametrize("path", ["/studies", "/studies/study/ask"])
@pytest.mark.parametrize("body", [b"[" * 100_000, b"", b"[]", b"\xff"], ids=len)
def test_a_body_that_is_no_json_object_is_refused(client, study, path, body):
    status, problem = client.request("POST", path, body)
    assert status == 422
    assert "body" in problem["detail"]


def test_old_policies_are_dropped(client, study):
    count, ask = limits.OPEN_POLICIES + 1, {"context": 0, "table": False}
    names = [client(f"{study}/ask", ask)["id"] for _ in range(count)]
    act = {"step": 0, "state": 0}
    assert [client.request("POST", f"{study}/policies/{n}", act)[0] for n in names[:2]] == [
        404,
        200,
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "["}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content-Type": "multipart/form-data; application/json"}, 415),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_other_origins_cannot_drive_it(client, study, headers, status):
    batch = {"id": "a", "transitions": STEP}
    assert client.request("POST", f"{study}/tell", batch, headers)[0] == status
    assert client.response.getheader("Access-Control-Allow-Origin") is None
    assert client(study)["episodes"] == (status == 200)
    assert client.request("GET", study, None, headers)[0] == (403 if status == 403 else 200)


def test_a_token_guards_everything_but_the_documentation(tmp_path):
    token = "a-token-for-this-test"
    with Server(tmp_path, token=token) as server:
        client, right = Client(server), {"Authorization": f"Bearer {token}"}
        for wrong in ("", "Bearer", f"Bearer {token}x", f"Basic {token}", "Bearer é"):
            assert client.request("GET", "/studies", None, {"Authorization": wrong})[0] == 401
        assert client.request("GET", "/studies", None, right | {"Host": "lab.test"}) == (200, [])
        assert client.request("GET", "/studies", None, right | {"Origin": "null"})[0] == 403
        assert "HTTPBearer" in client("/openapi.json")["components"]["securitySchemes"]
        page = client("/docs").decode()
        assert "://" not in page
        for asset in re.findall(r'(?:src|href)="(.*?)"', page):
            assert len(client(asset)) > 1000


def processes(server):
    return set(psutil.Process(server.process.pid).children(recursive=True))


def start_analysis(server, study):
    """Return the connection of an endless analysis, and its process once that is at work."""
    before, connection = processes(server), begin(server, f"{study}/{ENDLESS}")
    [worker] = wait_for(lambda: processes(server) - before)
    wait_for(lambda: worker.cpu_times().user > 0.2)
    return connection, worker


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def begin(server, path):
    """Send a request, and return the connection without waiting for the answer."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)
    connection.request("GET", path)
    return connection


def test_schemathesis_finds_no_fault(server, client, tmp_path):
    create(client, "river", {"class": "Tabular", "arguments": RIVER["arguments"] | {"horizon": 4}})
    # Large samples are valid but slow. Deleting would take away the study that the rest reach.
    (tmp_path / "schemathesis.toml").write_text(
        """
        [[operations]]
        include-tag = "posterior"
        parameters = { draws = 8, chains = 1 }
        generation.max-examples = 3
        phases.coverage.enabled = false
        [[operations]]
        include-tag = "decisions"
        phases.coverage.enabled = false
        phases.fuzzing.enabled = false
        [[operations]]
        include-operation-id = "delete_study"
        parameters = { name = "absent" }
        """
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--seed", "0"]
    command += [f"http://127.0.0.1:{server.port}/openapi.json", "--max-examples", "30"]
    command += ["--checks", f"{checks},response_schema_conformance"]
    command += ["--phases", "examples,coverage,fuzzing", "--request-timeout", "200"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert client("/studies/river")["episodes"] > 0, "no request got past validation"


def test_long_analyses_hold_up_nothing_and_end_with_their_client(server, client, study):
    (first, worker), env = start_analysis(server, study), river_env(0)
    waiting = [first, *(begin(server, f"{study}/{ENDLESS}") for _ in range(7))]
    assert client(f"{create(client, 'other')}/posterior?draws=10&chains=1")["episodes"] == 0
    for episode in range(30):
        actions = client(f"{study}/ask", {"context": 0})["actions"]
        client(f"{study}/tell", {"id": str(episode), "transitions": play(env, actions)})
    # The queue is still full, so not even the first analysis has finished.
    assert client.request("GET", f"{study}/report")[0] == 429
    for connection in reversed(waiting):
        connection.close()
    wait_for(lambda: not worker.is_running())

    doomed, worker = start_analysis(server, study)
    worker.kill()
    assert doomed.getresponse().status == 503
    assert client(f"{study}/posterior?draws=10&chains=1")["episodes"] == 30


def test_a_study_that_is_stuck_or_dies_holds_up_no_other(server, client, study):
    before = processes(server)
    stuck = create(client, "stuck")
    [worker] = processes(server) - before
    worker.suspend()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(Client(server).request, "POST", f"{stuck}/ask", {"context": 0})
        assert client(f"{study}/tell", {"id": "a", "transitions": STEP, "ask": {"context": 0}})
        assert not waiting.done()
        worker.kill()
        assert waiting.result()[0] == 503
    assert client(f"{stuck}/ask", {"context": 0})["actions"]


def test_a_process_that_is_no_fork_serves_as_well_and_idle_ones_end(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "CAN_FORK", False)
    (tmp_path / "flat.py").write_text(MODEL)
    database, models = str(tmp_path / "studies.sqlite"), read_models([str(tmp_path / "flat.py")])
    Studies(Store(database), models).create(NewStudy(name="flat", model="flat"))

    async def session():
        live = hosts.Hosts(hosts.Launcher(database, models), kept=1)
        live._hosts["idle"] = hosts._Host(None)
        told = await live.run("flat", Studies.tell, Tell(id="a", transitions=STEP))
        assert (told["episodes"], list(live._hosts)) == (1, ["flat"])
        await live.close()

    asyncio.run(session())


def test_seeds_survive_javascript(client):
    assert client(create(client, "drawn"))["settings"]["seed"] < 2**53
    for name, seed in [("text", str(2**62 + 1)), ("number", 2**62 + 1)]:
        assert client(create(client, name, seed=seed))["settings"]["seed"] == str(2**62 + 1)


def test_estimates_leave_out_the_presets_optimism_and_say_so(client, study):
    client(f"{study}/tell", {"id": "a", "transitions": STEP})
    tell_locally(agent := mops.MOPS(mops.Tabular(6, 2, 20), seed=0), STEP)
    for query, optimism in [("", False), ("&optimism=true", True)]:
        served = client(f"{study}/posterior?draws=10&chains=1{query}")
        local = agent.sample_posterior(10, 1, optimism=optimism)["posterior"]["value"]
        assert served["optimism"] is optimism
        assert served["summary"]["value"]["mean"] == pytest.approx(float(local.mean()))


def test_a_structure_and_the_decisions_that_follow_from_it(client):
    """The forest of pymdptoolbox, with the old trees protected, whose values are known."""
    P = [[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]]
    arguments = {"P": [P], "R": [[[0, 0], [0, 1], [4, 2]]], "horizon": None, "discount": 0.9}
    arguments["allowed"] = {"dict": [[2, [0]]]}
    study = create(client, "forest", {"class": "Finite", "arguments": arguments})
    assert client(f"{study}/ask", {"context": 0})["actions"] == [[0, 0, 0]]
    refused = {"id": "a", "transitions": STEP | {"state": [2], "next_state": [0]}}
    status, problem = client.request("POST", f"{study}/tell", refused)
    assert (status, problem["detail"]) == (422, "Row 0: action 1 is not allowed in state 2.")
    client(f"{study}/tell", {"id": "a", "transitions": STEP | {"next_state": [0]}})
    policies = {
        "cut": {"0": 1, "1": 1, "2": 0},
        "rows": {"state": [0, 1, 2], "action": [0, 0, 0]},
        "chances": [[1, 0]] * 3,
        "cautious": "cautious",
    }
    served = client(f"{study}/evaluate", {"policies": policies, "baseline": "cut", "draws": 5})
    means = [row["mean"] for row in served["policies"].values()]
    assert means[:3] == pytest.approx([0, 26.244, 26.244])
    assert served["policies"]["rows"]["gain"] == pytest.approx(26.244)
    assert served["probability_better"]["rows"]["cut"] == 1
    served = client(f"{study}/recommend", {"draws": 10, "at": [{"step": 7, "state": 2}]})
    assert (served["value"], served["at"]) == (pytest.approx(means[3]), [0])
    gain = client(f"{study}/value_of_information", {"draws": 10})["gain"]
    assert np.shape(gain) == (3, 2)
    assert np.nansum(np.array(gain, float)) == pytest.approx(0), "the model is known"


def test_steps_and_masks_are_the_agents_own(client, study):
    agent, env = mops.MOPS(mops.Tabular(6, 2, 20), seed=0), river_env(0)
    for name in "abc":
        state = int(env.reset()[0])
        served, episode = client(f"{study}/begin", {"id": name, "context": 0}), agent.begin(0)
        while not served["done"]:
            assert served["action"] == episode.act()
            state, reward, *_ = env.step(served["action"])
            seen = {"reward": reward, "next_state": int(state), "action_mask": [int(state == 0), 1]}
            request = seen | {"id": name, "step": served["step"]}
            served = client(f"{study}/observe", request)
            assert client(f"{study}/observe", request) == served
            episode.observe(**seen)
    local = agent.sample_posterior(10, 1)["posterior"]
    xr.testing.assert_allclose(
        client.draws("study", "draws=10&chains=1")["posterior"].dataset, local.dataset
    )
    assert [len(batch["transitions"]["step"]) for batch in client.batches("study")] == [20] * 3


def test_restarts(tmp_path):
    (model := tmp_path / "flat.py").write_text(MODEL)
    server, values = Server(tmp_path, model), set()
    client = Client(server)
    with server:
        made = client("/studies", {"name": "flat", "model": "flat"})
        values.add(client("/studies/flat/ask", {"context": 0})["value"])
        with pytest.raises(AssertionError, match="Another server is using"):
            second = Server(tmp_path)
            second.log = tmp_path / "second.log"
            second.start()
        connection, _ = start_analysis(server, "/studies/flat")
        workers = processes(server)
        server.kill()
        wait_for(lambda: all(map(has_ended, workers)))
        connection.close()
    for _ in range(2):
        with server:
            assert client("/studies/flat") == made  # with the seed that was drawn
            values.add(client("/studies/flat/ask", {"context": 0})["value"])
    assert len(values) == 3, "a restart played the same random numbers again"
    assert not list(tmp_path.glob("*-wal")), "a copy of the stopped database would lack episodes"

    model.write_text(MODEL.replace("6, 2, 20", "7, 2, 20"))
    for server.models, message in [([model], "It was made for"), ([], "not 'flat'")]:
        with server:
            status, problem = client.request("POST", "/studies/flat/ask", {"context": 0})
            assert status == 409
            assert message in problem["detail"]
            assert client.batches("flat") == []
