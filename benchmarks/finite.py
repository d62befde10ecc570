"""A round with a large `Finite` class, against one NumPy softmax over as many models.

    python -m benchmarks.finite

A round is all that `mops.run` does for an episode: ask, play, meter and tell. Rounds and softmaxes
are timed in alternating blocks, in CPU seconds, and each figure is the median over blocks. The
candidates are dense and random, so none is ever ruled out.
"""

import time
from statistics import median

import numpy as np

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv

HORIZON, ACTIONS = 5, 2
BLOCKS, BLOCK = 9, 300


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def measure(models: int = 100_000, states: int = 4, blocks: int = BLOCKS) -> dict[str, float]:
    """Return the seconds to build the class, for a round and for a softmax, and their ratio."""
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(states), (models, states, ACTIONS))
    R = rng.random((models, states, ACTIONS))
    env = TableEnv.from_arrays(P[0], R[0], bernoulli=True)
    mops.run(mops.MOPS(mops.Finite(P[:2], R[:2], HORIZON)), env, 2, progressbar=False)  # compiles

    start = time.process_time()
    model_class = mops.Finite(P, R, HORIZON)
    build = time.process_time() - start
    agent, logits = mops.MOPS(model_class, seed=0), rng.standard_normal(models)
    rounds, softmaxes = [], []
    for _ in range(blocks):
        start = time.process_time()
        mops.run(agent, env, BLOCK, progressbar=False, record=False)
        middle = time.process_time()
        for _ in range(BLOCK):
            softmax(logits)
        rounds.append((middle - start) / BLOCK)
        softmaxes.append((time.process_time() - middle) / BLOCK)
    ratios = [a / b for a, b in zip(rounds, softmaxes, strict=True)]
    return {
        "build": build,
        "round": median(rounds),
        "softmax": median(softmaxes),
        "ratio": median(ratios),
        "first_ratio": ratios[0],
    }


def main() -> None:
    print("| Models | States | Build | Round | Softmax | Ratio | In the first 300 rounds |")
    print("|---|---|---|---|---|---|---|")
    for models, states, blocks in ((100_000, 4, BLOCKS), (100_000, 10, BLOCKS), (1_000_000, 4, 3)):
        found = measure(models, states, blocks)
        print(
            f"| {models:,} | {states} | {found['build']:.2f} s | {found['round'] * 1e3:.2f} ms | "
            f"{found['softmax'] * 1e3:.2f} ms | {found['ratio']:.1f} | "
            f"{found['first_ratio']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
