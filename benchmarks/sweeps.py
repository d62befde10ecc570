"""CPU seconds of a sweep on one worker, beside the same runs in a plain loop.

    python -m benchmarks.sweeps

The sweep's time includes its worker's, which starts Python and imports PyMC.
"""

import os
import tempfile

import gymnasium as gym
import pandas as pd

import mops_ppl as mops
from benchmarks.interfaces import command

RIVER, EPISODES, SIZES = "mops_ppl/RiverSwim-v0", 500, (8, 80)


def loop(seeds: int) -> None:
    for seed in range(seeds):
        env = gym.make(RIVER)
        agent = mops.MOPS(mops.Tabular.from_env(env), seed=seed)
        mops.run(agent, env, EPISODES, progressbar=False, record=False)


def timed(function, *arguments, **options) -> float:
    before = sum(os.times()[:4])
    function(*arguments, **options)
    return sum(os.times()[:4]) - before


def main() -> None:
    loop(1)  # compiles
    results = {}
    for seeds in SIZES:
        with tempfile.TemporaryDirectory() as out:
            options = {"seeds": seeds, "workers": 1, "out": f"{out}/python", "progressbar": False}
            flags = f"--episodes={EPISODES}", f"--seeds={seeds}", "--workers=1", f"--out={out}"
            results[f"{seeds} cells"] = {
                "plain loop": timed(loop, seeds),
                "mops.sweep": timed(mops.sweep, RIVER, EPISODES, **options),
                "the same again": timed(mops.sweep, RIVER, EPISODES, **options),
                "mops sweep": command("sweep", RIVER, *flags),
            }
    print(pd.DataFrame(results).round(2).to_string())


if __name__ == "__main__":
    main()
