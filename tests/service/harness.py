"""Real servers on loopback, a small client, and the test of killing a server in mid-flight.

The benchmarks use this too.
"""

import http.client
import json
import multiprocessing
import os
import random
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import xarray as xr

import mops_ppl as mops
from mops_ppl.cli import main

RIVER = {"class": "Tabular", "arguments": {"n_states": 6, "n_actions": 2, "horizon": 20}}

# Each server is forked from a process that has imported the library, which saves seconds a start.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["mops_ppl.service.app", "uvicorn", "tests.service.warm"])


def _run(arguments, log, token):
    os.environ.pop("MOPS_TOKEN", None)
    os.environ.update({"MOPS_TOKEN": token} if token else {})
    os.dup2(os.open(log, os.O_WRONLY), 2)
    sys.exit(main(arguments))


def wait_for(condition, seconds=180):
    for _ in range(seconds * 100):
        if found := condition():
            return found
        time.sleep(0.01)
    raise TimeoutError


class Server:
    """`mops serve` in its own process, with its database in `folder`."""

    def __init__(self, folder, *models, token=None):
        self.log, self.database = Path(folder, "log"), Path(folder, "studies.sqlite")
        self.models, self.token = models, token

    def start(self):
        self.log.write_text("")
        arguments = ["serve", *map(str, self.models), "--db", str(self.database), "--port", "0"]
        self.process = FORKS.Process(target=_run, args=(arguments, self.log, self.token))
        self.process.start()

        def announced():
            assert self.process.is_alive(), self.log.read_text()
            return re.search(r"http://127\.0\.0\.1:(\d+) ", self.log.read_text())

        self.port = int(wait_for(announced)[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.join()
        self.port = None  # another program may take it

    __enter__ = start

    def __exit__(self, *_):
        self.process.terminate()
        self.process.join(120)
        self.kill()


class Client:
    """One connection, which is opened again after a failure."""

    def __init__(self, server):
        self.server, self._connection = server, None

    def request(self, method, path, body=None, headers=None):
        """Return the status and the body, decoded if it is JSON."""
        if (port := self.server.port) is None:
            raise ConnectionError from ConnectionRefusedError()
        if self._connection is None or self._connection.port != port:
            self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | (headers or {})
        try:
            self._connection.request(method, path, content, headers)
            self.response = response = self._connection.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            raise ConnectionError from error
        is_json = content and response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(content) if is_json else content

    def __call__(self, path, body=None):
        """GET, or POST a body, and expect success."""
        status, answer = self.request("GET" if body is None else "POST", path, body)
        assert status < 300, (status, answer)
        return answer

    def batches(self, study):
        told = []
        while page := self(f"/studies/{study}/episodes?start={len(told)}"):
            told += page
        return told

    def draws(self, study, query):
        return xr.load_datatree(self(f"/studies/{study}/posterior.nc?{query}"), engine="h5netcdf")


def play(env, actions):
    """Play a served table in RiverSwim, and return the columns to tell."""
    states, taken, rewards = [int(env.reset()[0])], [], []
    for row in actions:
        taken.append(row[states[-1]])
        state, reward, *_ = env.step(taken[-1])
        states.append(int(state))
        rewards.append(float(reward))
    columns = {"state": states[:-1], "action": taken, "reward": rewards, "next_state": states[1:]}
    return {"step": list(range(len(taken))), **columns}


def river_env(seed):
    env = gym.make("mops_ppl/RiverSwim-v0")
    env.reset(seed=seed)
    return env


def tell_locally(agent, transitions):
    agent.tell({"episode": [0] * len(transitions["step"]), **transitions})


def survive_kills(folder, kills, clients=8):
    """Kill a server `kills` times while clients ask and tell. Check what is left, and count."""
    acknowledged, lost_answers, repeats = {}, [], []
    finished, rng = threading.Event(), random.Random(0)

    def insist(client, path, body):
        for _ in range(6000):
            try:
                return client(f"/studies/river/{path}", body)
            except ConnectionError as error:
                if path == "tell" and not isinstance(error.__cause__, ConnectionRefusedError):
                    lost_answers.append(body["id"])
                time.sleep(0.02)
        raise TimeoutError

    def work(number):
        client, env = Client(server), river_env(number)
        for count in range(100_000):
            if finished.is_set():
                return
            policy = insist(client, "ask", {"context": 0})
            batch = {"id": f"{number}-{count}", "transitions": play(env, policy["actions"])}
            if insist(client, "tell", batch)["repeated"]:
                repeats.append(batch["id"])
            acknowledged[batch["id"]] = batch["transitions"]
            if count % 4 == 0:  # as if the answer had been lost
                assert insist(client, "tell", batch)["repeated"]

    with Server(folder) as server, ThreadPoolExecutor(clients) as pool:
        client = Client(server)
        client("/studies", {"name": "river", "model_class": RIVER, "settings": {"seed": 7}})
        jobs = [pool.submit(work, number) for number in range(clients)]

        def busy():
            goal = len(acknowledged) + rng.randint(clients, 3 * clients)
            wait_for(lambda: len(acknowledged) >= goal or any(job.done() for job in jobs))

        try:
            for _ in range(kills):
                busy()
                server.kill()
                server.start()
            busy()
        finally:
            finished.set()
        for job in jobs:
            job.result()
        told = client.batches("river")
        assert len(told) == len(acknowledged) == client("/studies/river")["episodes"]
        assert {batch["id"]: batch["transitions"] for batch in told} == acknowledged
        served = client.draws("river", "draws=50&chains=2")

    agent = mops.MOPS(mops.Tabular(**RIVER["arguments"]), seed=7)
    for batch in told:
        tell_locally(agent, batch["transitions"])
    local = agent.sample_posterior(50, 2)
    for group in ("posterior", "sample_stats"):
        for name, values in local[group].data_vars.items():
            np.testing.assert_array_equal(served[group][name], values)
    return {
        "episodes": len(told),
        "tells cut off": len(lost_answers),
        "already stored": len(repeats),
    }
