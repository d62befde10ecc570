"""CPU seconds of each feature through Python, the command line and HTTP, at two sizes.

    python -m benchmarks.interfaces [python] [command] [http]

Everything runs on a small case first, so that nothing is compiled while it is timed. A command's
time includes starting Python and importing PyMC. A request's is that of the server, its processes
and the client together, which needs Linux's /proc.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd

import mops_ppl as mops
from tests.service.harness import Client, Server

HORIZON, ACTIONS, SUCCESSORS, GROUPS = 20, 4, 5, 8
RIVER, CONTROL = "mops_ppl/RiverSwim-v0", "MountainCar-v0"


class Size(NamedTuple):
    rows: int  # of the log
    states: int
    episodes: int  # in RiverSwim, whose continuing run has as many steps
    control: int  # episodes


WARM_UP = Size(2_000, 5, 5, 2)
SIZES = {"usual": Size(100_000, 20, 100, 2), "ten times": Size(1_000_000, 200, 1000, 20)}


def make_log(rows: int, n_states: int) -> pd.DataFrame:
    """Return episodes with text labels, and rewards that are all distinct."""
    rng = np.random.default_rng(0)
    states = np.array([f"state {k}" for k in range(n_states)])
    episode, step = np.divmod(np.arange(rows), HORIZON)
    action, branch = rng.integers([ACTIONS, SUCCESSORS], size=(rows, 2)).T
    successors = rng.integers(n_states, size=(n_states, ACTIONS, SUCCESSORS))
    state = rng.integers(n_states, size=rows)
    for before in range(HORIZON - 1):
        at = np.flatnonzero(step[:-1] == before)
        state[at + 1] = successors[state[at], action[at], branch[at]]
    columns = {
        "episode": episode,
        "step": step,
        "state": states[state],
        "action": np.array([f"action {k}" for k in range(ACTIONS)])[action],
        "reward": (rng.random((n_states, ACTIONS))[state, action] + rng.random(rows)) / 2,
        "next_state": states[successors[state, action, branch]],
    }
    return pd.DataFrame(columns)


def with_groups(log):
    return log.assign(context=log["episode"] % GROUPS)


def play(env, begin, observe, episodes, continuing=False):
    """Play step by step. `begin` and `observe` return the next action, or None at the end."""
    for episode in range(episodes):
        if not (continuing and episode):
            state = env.reset(seed=episode)[0]
        action = begin(episode, np.asarray(state).tolist())
        for step in itertools.count():
            state, reward, ended, cut, _ = env.step(action)
            outcome = float(reward), np.asarray(state).tolist(), bool(ended), bool(cut)
            if (action := observe(episode, step, *outcome)) is None:
                break


def play_whole(env, act):
    """Return the columns of one episode."""
    states, actions, rewards = [int(env.reset()[0])], [], []
    for step in range(HORIZON):
        actions.append(act(step, states[-1]))
        state, reward, *_ = env.step(actions[-1])
        states.append(int(state))
        rewards.append(reward)
    columns = {"step": [*range(HORIZON)], "state": states[:-1], "action": actions}
    return columns | {"reward": rewards, "next_state": states[1:]}


def in_python(size, log, folder):
    """Yield each feature's name, and then do it."""
    for kind in ("parquet", "csv"):
        yield f"read {kind}"
        table = mops.read_log(folder / f"log.{kind}")
    yield "tell a log"
    agent = mops.MOPS(mops.Tabular.from_log(table), seed=0)
    agent.tell(table)
    yield "posterior"
    agent.sample_posterior(250, 4)
    yield "evaluate"
    agent.evaluate({"logged": "logged"}, 250, 4)
    yield "cautious policy"
    agent.cautious_policy()
    yield "value of information"
    agent.value_of_information()
    yield "groups"
    agent = mops.MOPS(mops.Tabular.from_log(table := with_groups(log), groups=True), seed=0)
    agent.tell(table)
    agent.sample_posterior(150, 2)
    yield "ask and tell"
    (env := gym.make(RIVER)).reset(seed=0)
    agent = mops.MOPS(mops.Tabular.from_env(env), seed=0)
    for episode in range(size.episodes):
        agent.tell(play_whole(env, agent.ask(0)) | {"episode": episode})
    for name, env, length in (
        ("step by step", gym.make(RIVER), {"episodes": size.episodes}),
        ("continuing", gym.make(RIVER), {"steps": HORIZON * size.episodes}),
        ("control", gym.make(CONTROL), {"episodes": size.control}),
    ):
        yield name
        kind = mops.KNR if name == "control" else mops.Tabular
        mops.run(mops.MOPS(kind.from_env(env), seed=0), env, progressbar=False, **length)


def by_command(size, log, folder):
    run = "run", "--seed=0", "--quiet"
    for name, words in {
        "fit a log": ("fit", folder / "log.csv"),
        "groups": ("fit", folder / "groups.csv", "--group=context"),
        "step by step": (*run, RIVER, f"--episodes={size.episodes}"),
        "continuing": (*run, RIVER, f"--steps={HORIZON * size.episodes}"),
        "control": (*run, CONTROL, f"--episodes={size.control}"),
    }.items():
        yield name
        command(*words, "--overwrite", "--out", folder / "out")


def command(*words):
    """Return the CPU seconds of a `mops` command."""
    before = sum(os.times()[2:4])
    program = Path(sys.executable).with_name("mops")
    subprocess.run([program, *map(str, words)], check=True, capture_output=True)
    return sum(os.times()[2:4]) - before


def over_http(size, log, client):
    def create(name, kind, **arguments):
        name, described = f"{name}-{size.rows}", {"class": kind, "arguments": arguments}
        client("/studies", {"name": name, "model_class": described, "settings": {"seed": 0}})
        return f"/studies/{name}"

    def tell(study, bodies):
        for body in bodies:
            client(f"{study}/tell", body)

    labels = {f"n_{x}s": sorted(log[x].unique()) for x in ("state", "action")}
    plain, grouped = (
        [
            json.dumps({"id": str(part), "transitions": rows.to_dict("list")}).encode()
            for part, rows in table.groupby(table.index // 200_000)  # under the limit of a body
        ]
        for table in (log, with_groups(log))
    )
    yield "tell a log"
    tell(study := create("log", "Tabular", horizon=HORIZON, **labels), plain)
    yield "posterior"
    client(f"{study}/posterior?draws=250&chains=4")
    yield "evaluate"
    client(f"{study}/evaluate", {"policies": {"logged": "logged"}, "draws": 250, "chains": 4})
    yield "cautious policy"
    client(f"{study}/recommend", {})
    yield "value of information"
    client(f"{study}/value_of_information", {})
    yield "groups"
    tell(
        study := create("groups", "Tabular", horizon=HORIZON, groups=[*range(GROUPS)], **labels),
        grouped,
    )
    client(f"{study}/posterior?draws=150&chains=2")

    def begin(episode, state):
        request = {"id": str(episode), "context": state, "continuing": name == "continuing"}
        return client(f"{study}/begin", request)["action"]

    def observe(episode, step, *outcome):
        request = dict(
            zip(("reward", "next_state", "terminated", "truncated"), outcome, strict=True)
        )
        return client(f"{study}/observe", request | {"id": str(episode), "step": step})["action"]

    river = {"n_states": 6, "n_actions": 2, "horizon": HORIZON, "reward_range": [0, 1]}
    yield "ask and tell"
    study, ask = create("rounds", "Tabular", **river), {"context": 0}
    (env := gym.make(RIVER)).reset(seed=0)
    policy = client(f"{study}/ask", ask)
    for episode in range(size.episodes):
        told = play_whole(env, lambda step, state, table=policy["actions"]: table[step][state])
        request = {"id": str(episode), "transitions": told, "ask": ask}
        policy = client(f"{study}/tell", request)["policy"]
    yield (name := "step by step")
    study = create("steps", "Tabular", **river)
    play(gym.make(RIVER), begin, observe, size.episodes)
    yield (name := "continuing")
    study = create("continuing", "Tabular", **river)
    play(gym.make(RIVER).unwrapped, begin, observe, size.episodes, continuing=True)
    yield (name := "control")
    box = (env := gym.make(CONTROL)).observation_space
    bounds = [box.low.tolist(), box.high.tolist()]
    study = create("control", "KNR", state_bounds=bounds, actions=3, horizon=200)
    play(env, begin, observe, size.control)


def family_seconds(pid, known):
    """Return the CPU seconds of a process and its descendants. `known` keeps those that end."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        known[pid] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in path.read_text().split():
                family_seconds(int(child), known)
    return sum(known.values())


def measure(features, clock):
    """Return the time between each name that `features` yields and the next."""
    marks = [(name, clock()) for name in itertools.chain(features, [None])]
    return {name: end - start for (name, start), (_, end) in itertools.pairwise(marks)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("interfaces", nargs="*", choices=["python", "command", "http"])
    chosen, seconds = parser.parse_args().interfaces or ["python", "command", "http"], {}
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as server:
        known = {}
        ways = {
            "python": (in_python, folder, time.process_time),
            "command": (by_command, folder, lambda: sum(os.times()[2:4])),
            "http": (
                over_http,
                Client(server),
                lambda: time.process_time() + family_seconds(server.process.pid, known),
            ),
        }
        for label, size in {"warm-up": WARM_UP, **SIZES}.items():
            log = make_log(size.rows, size.states)
            shuffled = log.sample(frac=1, random_state=0)
            shuffled.to_csv(folder / "log.csv", index=False)
            shuffled.to_parquet(folder / "log.parquet")
            with_groups(shuffled).to_csv(folder / "groups.csv", index=False)
            for way in chosen:
                features, place, clock = ways[way]
                seconds[way, label] = found = measure(features(size, log, place), clock)
                print(way, label, {name: round(x, 2) for name, x in found.items()}, flush=True)
    table = pd.DataFrame(seconds)[list(itertools.product(chosen, SIZES))]
    print(table.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
