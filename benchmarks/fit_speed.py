"""CPU seconds of `mops fit` on a long log and on a wide one, imports included.

    python -m benchmarks.fit_speed [CHECKOUT ...]

Other checkouts of the library run on the same files. Each first fits a small log, to compile.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.interfaces import make_log

CASES = {
    "warm-up": (2_000, 50),
    "a million rows": (1_000_000, 50),
    "2,000 states": (100_000, 2_000),
}
COMMAND = "import sys; from mops_ppl.cli import main; sys.exit(main())"


def fit(checkout, log):
    before = sum(os.times()[2:4])
    words = [sys.executable, "-c", COMMAND, "fit", log, "--out", log.parent / "out", "--overwrite"]
    subprocess.run(words, cwd=checkout, check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - before


def main():
    checkouts, seconds = [Path(__file__).resolve().parents[1], *sys.argv[1:]], {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for name, (rows, states) in CASES.items():
            make_log(rows, states).sample(frac=1, random_state=0).to_csv(log, index=False)
            seconds[name] = {str(checkout): fit(checkout, log) for checkout in checkouts}
    print(pd.DataFrame(seconds).drop(columns="warm-up").round(1).to_string())


if __name__ == "__main__":
    main()
