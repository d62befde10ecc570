"""A process for each study in use, so that no study waits for another.

Threads would not do. numba compiles one function at a time in a process, for up to a minute, and
PyTensor's settings belong to the whole process.
"""

import asyncio
import gc
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from joblib.externals.loky.backend.context import get_context

from mops_ppl.service.limits import Refusal
from mops_ppl.service.messages import EXPLAINED, refusal_for
from mops_ppl.service.replica import Model
from mops_ppl.service.store import Store
from mops_ppl.service.studies import Studies
from mops_ppl.sweeps.pickling import pack, unpack

# A fork starts in milliseconds and shares its memory, but is unsafe on macOS and absent on Windows.
CAN_FORK = sys.platform == "linux"


class Launcher:
    """Starts the processes. It must be made before the server opens a file, socket or thread.

    Where it can, it keeps a copy of this process as it is now, and forks that. Otherwise each
    process is a new interpreter, which takes a few seconds to import the library.
    """

    def __init__(self, database: str, models: dict[str, Model]) -> None:
        self._database, self._template = database, 0
        if not CAN_FORK:
            self._models = pack(models, "A model file")
            return
        self._orders, theirs = socket.socketpair()
        if not (pid := os.fork()):
            self._orders.close()
            _run_and_exit(_fork_on_order, theirs, database, models)
        self._template = pid
        theirs.close()

    def launch(self) -> socket.socket:
        """Return a connection to a new process, which ends as soon as that is closed."""
        ours, theirs = socket.socketpair()
        with theirs:
            if self._template:
                socket.send_fds(self._orders, [b"!"], [theirs.fileno()])
            else:
                arguments = theirs, self._database, self._models
                get_context("loky").Process(target=_unpack_and_work, args=arguments).start()
        return ours

    def close(self) -> None:
        """Start no more processes."""
        if self._template:
            self._orders.close()
            os.waitpid(self._template, 0)


class Hosts:
    """Runs each study's jobs in its own process, in the order of their arrival.

    Parameters
    ----------
    launcher : Launcher
    kept : int
        Beyond this many processes, those that have been idle longest end.
    """

    def __init__(self, launcher: Launcher, kept: int) -> None:
        self._launcher, self._kept = launcher, kept
        self._hosts: dict[str, _Host] = {}

    def jobs(self, name: str | None = None) -> int:
        """Count the jobs that run or wait, for one study or for all."""
        return sum(host.jobs for key, host in self._hosts.items() if name in (None, key))

    async def run(self, name: str, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return ``job(studies, name, *arguments)``. Cancelling a running job ends its process."""
        host = self._hosts.pop(name) if name in self._hosts else _Host(self._launcher)
        self._hosts[name] = host  # last, as the one used most recently
        host.jobs += 1
        try:
            async with host.turn:
                return await host.call(job, name, *arguments)
        finally:
            host.jobs -= 1
            for oldest in list(self._hosts)[: -self._kept]:
                self.retire(oldest)

    def retire(self, name: str) -> None:
        """End a study's process, unless it has work."""
        if name in self._hosts and not self._hosts[name].jobs:
            self._hosts.pop(name).close()

    async def close(self) -> None:
        """End all processes, and wait until they have let go of the database."""
        await asyncio.gather(*(host.finish() for host in self._hosts.values()))


class _Host:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self.turn, self.jobs = launcher, asyncio.Lock(), 0
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(self, *job: Any) -> Any:
        try:
            if self._streams is None or self._streams[0].at_eof():
                self.close()
                connection = await asyncio.to_thread(self._launcher.launch)
                self._streams = await asyncio.open_connection(sock=connection)
            reader, writer = self._streams
            writer.write(pickle.dumps(job))
            size = int.from_bytes(await reader.readexactly(8))
            result = pickle.loads(await reader.readexactly(size))
        except asyncio.CancelledError:
            self.close()
            raise
        except EOFError, OSError:
            self.close()
            raise Refusal(503, "The study's process died, perhaps for lack of memory.") from None
        if isinstance(result, Refusal):
            raise result
        return result

    def close(self) -> None:
        if self._streams is not None:
            self._streams[1].transport.abort()
            self._streams = None

    async def finish(self) -> None:
        if self._streams is not None:
            with suppress(OSError, RuntimeError, TimeoutError):
                self._streams[1].write_eof()
                await asyncio.wait_for(self._streams[0].read(), 5)
        self.close()


def _run_and_exit(function: Callable[..., Any], *arguments: Any) -> NoReturn:
    """Never return into the code that the parent is running."""
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _fork_on_order(orders: socket.socket, database: str, models: dict[str, Model]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for them
    gc.freeze()  # a collection would copy every page that it visits
    while descriptors := socket.recv_fds(orders, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            if not os.fork():
                orders.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _run_and_exit(_work, connection, database, models)


def _unpack_and_work(connection: socket.socket, database: str, models: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _work(connection, database, unpack(models))


def _work(connection: socket.socket, database: str, models: dict[str, Model]) -> None:
    """Do the jobs that arrive, and exit when the server hangs up or dies, even in mid-job."""
    jobs: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), connection.makefile("rb") as file:
            while True:
                jobs.put(pickle.load(file))

    warnings.simplefilter("ignore")  # answers carry the warnings that concern a client
    connection.setblocking(True)
    threading.Thread(target=_run_and_exit, args=(listen,), daemon=True).start()
    studies = Studies(Store(database), models)
    while True:
        job, *arguments = jobs.get()
        try:
            result = job(studies, *arguments)
        except EXPLAINED as error:
            result = refusal_for(error)
        except Exception as error:
            traceback.print_exc()
            result = Refusal(500, f"The server failed: {type(error).__name__}.")
        answer = pickle.dumps(result)
        with suppress(OSError):
            connection.sendall(len(answer).to_bytes(8) + answer)
