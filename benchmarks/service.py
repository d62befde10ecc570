"""Ask-and-tell rounds per second over HTTP, beside a bare FastAPI handler that commits one row.

    python -m benchmarks.service [--kills N]

One client with one connection talks to each server in turn, in short alternating blocks, so that
both meet the same load. The bare handler is a coroutine with the service's SQLite and uvicorn
settings. It receives the same episodes and stores their bytes unparsed.
"""

import argparse
import itertools
import json
import socket
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import uvicorn
from fastapi import FastAPI, Request

from tests.service.harness import FORKS, RIVER, Client, Server, play, river_env, survive_kills

BLOCKS, BLOCK = 30, 100


def bare_server(listener, path):
    database = sqlite3.connect(path)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body BLOB);"
    )
    app = FastAPI()

    @app.post("/rows")
    async def add(request: Request):
        body = await request.body()
        with database:
            database.execute("INSERT INTO rows VALUES (?)", [body])
        return {"stored": True}

    config = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, timeout_keep_alive=600
    )
    uvicorn.Server(config).run([listener])


def measure(ours, bare, pids):
    """Return each way's seconds a round, block by block, on the clock and of CPU.

    CPU time is the client's and the servers', and hardly depends on other load. Playing the
    episodes is not timed.
    """
    ours("/studies", {"name": "river", "model_class": RIVER, "settings": {"seed": 0}})
    env, ids, ask = river_env(0), itertools.count(), {"context": 0}
    policy = ours("/studies/river/ask", ask)

    def one_row(batch):
        bare("/rows", batch)
        return policy

    def two_requests(batch):
        ours("/studies/river/tell", batch)
        return ours("/studies/river/ask", ask)

    def one_request(batch):
        return ours("/studies/river/tell", batch | {"ask": ask})["policy"]

    ways = {
        "bare handler, requests": one_row,
        "rounds as tell, then ask": two_requests,
        "rounds as one request": one_request,
    }
    seconds = {clock: {name: [] for name in ways} for clock in ("wall", "CPU")}
    for _, (name, way) in itertools.product(range(1 + BLOCKS), ways.items()):
        wall, cpu = 0.0, -sum(map(cpu_seconds, pids))
        for _ in range(BLOCK):
            batch = {"id": str(next(ids)), "transitions": play(env, policy["actions"])}
            start, used = time.perf_counter(), time.process_time()
            policy = way(batch)
            wall += time.perf_counter() - start
            cpu += time.process_time() - used
        seconds["wall"][name].append(wall / BLOCK)
        seconds["CPU"][name].append((cpu + sum(map(cpu_seconds, pids))) / BLOCK)
    return seconds


def cpu_seconds(pid):
    """Return the CPU time of a process's main thread, to the nanosecond. Linux only."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def restart(server):
    """Return the episodes of the study, and the CPU seconds that a new server takes to load it."""
    server.kill()
    client = Client(server.start())
    client("/studies")
    before = cpu_seconds(server.process.pid)
    episodes = client("/studies/river")["episodes"]
    return episodes, cpu_seconds(server.process.pid) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, help="kill a busy server this often instead")
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        if kills is not None:
            print(json.dumps(survive_kills(folder, kills)))
            return
        with socket.create_server(("127.0.0.1", 0)) as listener, Server(folder) as server:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            process = FORKS.Process(target=bare_server, args=(listener, Path(folder, "bare")))
            process.start()
            try:
                bare = Client(SimpleNamespace(port=listener.getsockname()[1]))
                seconds = measure(Client(server), bare, [server.process.pid, process.pid])
            finally:
                process.kill()
            print("Loading {:,} episodes after a restart: {:.2f} CPU s".format(*restart(server)))
    for clock, ways in seconds.items():
        print(f"\n{f'Median of {BLOCKS} blocks':28} per {clock:>4} s  share of bare (quartiles)")
        bare = ways["bare handler, requests"][1:]  # the first block warms up
        for name, (_, *times) in ways.items():
            low, middle, high = statistics.quantiles(
                y / x for x, y in zip(times, bare, strict=True)
            )
            rate = 1 / statistics.median(times)
            print(f"{name:28} {rate:10.0f}  {middle:.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
