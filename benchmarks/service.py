"""How far one study of the HTTP service delays another, in milliseconds on the clock.

    python -m benchmarks.service [--kills N]

`benchmarks.interfaces` times the requests themselves.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from benchmarks.interfaces import ACTIONS, HORIZON, make_log
from tests.service.harness import Client, Server, survive_kills


def timed(function):
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def create(client, name, states, **settings):
    arguments = {"n_states": states, "n_actions": ACTIONS, "horizon": HORIZON}
    described = {"class": "Tabular", "arguments": arguments}
    client("/studies", {"name": name, "model_class": described, "settings": {"seed": 0} | settings})
    return f"/studies/{name}"


def longest_delay(server):
    """Return the milliseconds of another study's slowest `ask`, during each slow request."""
    client, ask = Client(server), {"context": 0}
    quick, slow = create(client, "quick", 3), create(client, "slow", 2, sampler="nuts")
    large = create(client, "large", 20)
    rows = make_log(600_000, 20).replace(r"^[a-z]+ ", "", regex=True)
    rows = rows.astype(dict.fromkeys(("state", "action", "next_state"), int)).round(3)
    log = json.dumps({"id": "a", "transitions": rows.to_dict("list")})
    client(f"{quick}/ask", ask)
    found = {}
    for name, path, body in (
        ("first NUTS ask", f"{slow}/ask", ask),
        (f"tell of {len(log) / 2**20:.0f} MiB", f"{large}/tell", log.encode()),
    ):
        with ThreadPoolExecutor(1) as pool:
            job, delays = pool.submit(timed, lambda p=path, b=body: Client(server)(p, b)), []
            while not job.done():
                delays.append(timed(lambda: client(f"{quick}/ask", ask)))
                time.sleep(0.05)
            found[name] = {"itself": job.result(), "slowest ask of another": max(delays)}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, help="kill a busy server this often instead")
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        if kills is not None:
            print(json.dumps(survive_kills(folder, kills)))
            return
        with Server(folder) as server:
            print(pd.DataFrame(longest_delay(server)).round().to_string())


if __name__ == "__main__":
    main()
