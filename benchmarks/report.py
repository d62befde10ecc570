"""The cost of a stored result and its report, at a usual size and at ten times that.

    python -m benchmarks.report

Times are CPU seconds in a warm process, without imports.
"""

import tempfile

import gymnasium as gym

import mops_ppl as mops
from benchmarks.timing import timed

# (environment, horizon, reward range, episodes)
CASES = [
    ("FrozenLake-v1", 30, None, 1000),
    ("FrozenLake-v1", 30, None, 10_000),
    ("Taxi-v4", 50, (-10, 20), 1000),
]


def measure(name, horizon, reward_range, episodes):
    """Return the seconds to summarise, to write and to rebuild, and the MB of the two files."""
    env = gym.make(name)
    agent = mops.MOPS(mops.Tabular.from_env(env, horizon, reward_range), seed=0)
    run = mops.run(agent, env, episodes, progressbar=False)
    summarising, result = timed(mops.diagnostics.summarise, agent, run)
    with tempfile.TemporaryDirectory() as folder:
        writing, paths = timed(mops.report.write_outputs, result, folder)
        rebuilding, _ = timed(mops.report.rebuild, folder)
        return (summarising, writing, rebuilding), [path.stat().st_size / 1e6 for path in paths[:2]]


if __name__ == "__main__":
    measure("FrozenLake-v1", 5, None, 20)
    print("| Problem | Episodes | summarise | write_outputs | rebuild | result.nc | report.html |")
    print("|---" * 7 + "|")
    for case in CASES:
        times, sizes = measure(*case)
        cells = [*(f"{x:.2f} s" for x in times), *(f"{x:.1f} MB" for x in sizes)]
        print(f"| {case[0]} | {case[3]:,} |", " | ".join(cells), "|", flush=True)
