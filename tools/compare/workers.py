"""Child processes for all that touches the GPU, since a fault there ruins the whole process."""

import multiprocessing
import os
import re
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

# A contender that is silent for this long is stuck, in its compiler or on the GPU.
PATIENCE_SECONDS = 90

MAX_REASON_LENGTH = 200

# A job calls this with the contender that it turns to, so that a fault has an owner.
Announce = Callable[[str | None], None]


class WorkerLost(Exception):
    def __init__(self, reason: str, contender: str | None, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.contender = contender
        self.timed_out = timed_out


def describe(error: BaseException) -> str:
    uncoloured = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    text = " ".join(f"{type(error).__name__}: {uncoloured}".split())
    return text if len(text) <= MAX_REASON_LENGTH else text[:MAX_REASON_LENGTH] + "..."


class Worker:
    """Runs functions of `module`, one at a time. Only the child imports that module."""

    def __init__(self, module: str = "measure") -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(module, child_end), daemon=True)
        self.process.start()
        child_end.close()
        self.contender: str | None = None
        self.last_heard = time.monotonic()
        self.result: Any = None

    def start(self, job: str, *arguments: object) -> None:
        self.contender = None
        self.last_heard = time.monotonic()
        try:
            self.connection.send((job, arguments))
        except OSError:
            raise self._ended() from None

    def is_done(self, wait_seconds: float = 0) -> bool:
        """Whether `result` has arrived. Raises WorkerLost, and the worker is then stopped."""
        while self.connection.poll(wait_seconds):
            try:
                kind, value = self.connection.recv()
            except (EOFError, OSError):
                raise self._ended() from None
            self.last_heard = time.monotonic()
            if kind == "result":
                self.result = value
                return True
            if kind == "error":
                self.stop()
                raise WorkerLost(value, self.contender)
            self.contender = value
        if time.monotonic() - self.last_heard > PATIENCE_SECONDS:
            self.stop()
            raise WorkerLost(f"no answer in {PATIENCE_SECONDS} s", self.contender, timed_out=True)
        return False

    def finish(self) -> Any:
        while not self.is_done(wait_seconds=1):
            pass
        return self.result

    def run(self, job: str, *arguments: object) -> Any:
        self.start(job, *arguments)
        return self.finish()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def _ended(self) -> WorkerLost:
        self.process.join(timeout=5)
        self.stop()
        return WorkerLost(f"the process ended with status {self.process.exitcode}", self.contender)


def _serve(module: str, connection: Connection) -> None:
    # There is a worker for each core already, and idle pools would disturb the timing.
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", OMP_NUM_THREADS="1")
    try:
        jobs = import_module(module)
        while True:
            job, arguments = connection.recv()
            result = getattr(jobs, job)(lambda name: connection.send(("turn", name)), *arguments)
            connection.send(("result", result))
    except EOFError:
        return
    except Exception as error:
        traceback.print_exc()
        connection.send(("error", describe(error)))
        # Destructors would call into a CUDA context that may be broken.
        os._exit(1)
