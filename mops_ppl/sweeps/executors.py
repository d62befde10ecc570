"""Where cells run. Both ways yield (key, outcome) as cells finish, and stop work when closed."""

import itertools
import warnings
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from mops_ppl.sweeps.cells import Cell, Outcome, run_cell
from mops_ppl.sweeps.processes import Worker

Outcomes = Generator[tuple[str, Outcome]]

_CRASH = "Its process died. It may have run out of memory, or crashed in compiled code."


def on_processes(cells: Mapping[str, Cell], count: int) -> Outcomes:
    """Run cells on `count` processes of this machine."""
    workers, waiting = [Worker() for _ in range(count)], iter(cells.items())
    running: dict[Future, tuple[str, Worker]] = {}

    def feed(worker: Worker) -> None:
        for key, cell in itertools.islice(waiting, 1):
            running[worker.submit(run_cell, cell)] = key, worker

    try:
        for worker in workers:
            feed(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, worker = running.pop(future)
                crashed = isinstance(future.exception(), BrokenExecutor)
                yield key, Outcome({}, error=_CRASH) if crashed else future.result()
                feed(worker)
    finally:
        for worker in workers:
            worker.stop()


def on_cluster(cells: Mapping[str, Cell], address: str) -> Outcomes:
    """Run cells on a Dask cluster, which moves those of a lost worker to another."""
    try:
        import distributed
    except ImportError:
        raise ImportError(
            "A sweep on a cluster needs the extra 'dask': pip install 'mops_ppl[dask]'."
        ) from None
    if not cells:
        return
    try:
        client = distributed.Client(address, set_as_default=False)
    except OSError as error:
        raise OSError(f"No Dask scheduler answers at {address}: {error}") from None
    waiting, finished = iter(cells.items()), distributed.as_completed(loop=client.loop)
    running: dict[Any, str] = {}

    def feed() -> None:
        # Each cell carries its environment, which may be large, so few wait on the scheduler.
        room = 2 * max(sum(client.nthreads().values()), 2) - len(running)
        for key, cell in itertools.islice(waiting, max(room, 0)):
            future = client.submit(run_cell, cell, pure=False)
            running[future] = key
            finished.add(future)

    with client:
        if not client.nthreads():
            warnings.warn(f"The cluster at {address} has no workers yet. Waiting.", stacklevel=3)
        feed()
        for future in finished:
            try:
                outcome = future.result()
            except Exception as error:  # it killed its workers, or they lack the library
                outcome = Outcome.failure(error)
            yield running.pop(future), outcome
            try:
                feed()
            except Exception as error:  # Dask has several ways to say that its scheduler is gone
                lost = Outcome({}, error=f"The scheduler at {address} was lost: {error}")
                yield from ((key, lost) for key in [*running.values(), *dict(waiting)])
                return
