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


def measure(ours, bare):
    """Return each way's rates per second, block by block. Playing the episodes is not timed."""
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
    rates = {name: [] for name in ways}
    for _, (name, way) in itertools.product(range(1 + BLOCKS), ways.items()):
        spent = 0.0
        for _ in range(BLOCK):
            batch = {"id": str(next(ids)), "transitions": play(env, policy["actions"])}
            start = time.perf_counter()
            policy = way(batch)
            spent += time.perf_counter() - start
        rates[name].append(BLOCK / spent)
    return {name: values[1:] for name, values in rates.items()}  # the first block warms up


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
                rates = measure(Client(server), bare)
            finally:
                process.kill()
    print(f"{'median of ' + str(BLOCKS) + ' blocks':28} per second  share of bare (quartiles)")
    for name, values in rates.items():
        shares = [x / y for x, y in zip(values, rates["bare handler, requests"], strict=True)]
        low, middle, high = statistics.quantiles(shares)
        print(
            f"{name:28} {statistics.median(values):10.0f}  {middle:.2f} ({low:.2f} to {high:.2f})"
        )


if __name__ == "__main__":
    main()
