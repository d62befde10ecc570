"""One cell of a sweep: a whole run, as a worker does it and as it is kept on disk."""

import io
import random
import threading
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from mops_ppl.agent import MOPS
from mops_ppl.loop.run import run
from mops_ppl.storage.atomic import replace_file
from mops_ppl.storage.identity import library
from mops_ppl.sweeps.pickling import unpack

# PyTensor's compiler, the warning filters and the global generators belong to the whole process,
# and a Dask worker may have several threads.
_ALONE = threading.Lock()


class Cell(NamedTuple):
    """All that a run depends on. The first four fields are packed.

    Attributes
    ----------
    env : bytes
        An environment, or a function from the seed to one.
    library : str
        Identifies the source of `mops_ppl` where the sweep was started.
    """

    env: bytes
    model_class: bytes
    prior: bytes
    settings: bytes
    seed: int
    episodes: int
    library: str


class Outcome(NamedTuple):
    """A run's variables over `episode` and its warnings, or else why it failed."""

    columns: dict[str, np.ndarray]
    warning: str = ""
    error: str = ""

    @classmethod
    def failure(cls, error: BaseException) -> Outcome:
        """Describe an exception."""
        return cls({}, error=f"{type(error).__name__}: {error}")


def run_cell(cell: Cell) -> Outcome:
    """Run a cell, with the same numbers in any process. A failure is returned, not raised."""
    with _ALONE, threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            columns = _play(cell)
        except (Exception, SystemExit) as error:
            return Outcome.failure(error)
    return Outcome(columns, " ".join(dict.fromkeys(str(item.message) for item in caught)))


def _play(cell: Cell) -> dict[str, np.ndarray]:
    if library() != cell.library:
        raise ValueError(
            "The worker's mops_ppl differs from the one that started the sweep. Install the same "
            "version on both, and restart them."
        )
    # Some environments draw from the global generators.
    random.seed(cell.seed)
    np.random.seed(np.random.SeedSequence(cell.seed).generate_state(4))  # noqa: NPY002
    source, model_class, prior, settings = map(unpack, cell[:4])
    agent = MOPS(model_class, prior, **settings, seed=cell.seed)
    with source if isinstance(source, gym.Env) else source(cell.seed) as env:
        result = run(agent, env, cell.episodes, progressbar=False, record=False)
    if result.attrs["interrupted"]:
        raise InterruptedError(f"stopped after {result.sizes['episode']} episodes")
    return {str(name): x.values for name, x in result.data_vars.items() if x.dims == ("episode",)}


def keep(outcome: Outcome, path: Path) -> None:
    """Write a finished cell. The file appears whole or not at all."""
    arrays: dict = {"warning": np.array(outcome.warning), **outcome.columns}
    np.savez(content := io.BytesIO(), **arrays)
    replace_file(path, content.getvalue())


def recall(path: Path) -> Outcome | None:
    """Read a finished cell. A missing or damaged file means that it has to be run."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            columns = dict(arrays)
        return Outcome(columns, columns.pop("warning").item())
    except FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
        return None
