"""Running cases one at a time in a child process, which may crash, hang or grow."""

import faulthandler
import multiprocessing
import os
import signal
import time
import traceback
import warnings
from contextlib import chdir, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

import nnrt
from fuzzing.cases import KINDS
from fuzzing.using import TooLargeError

MOST_CPU_SECONDS = 20  # not the clock's, so that a busy machine makes no finding
MOST_SECONDS = 120  # for a case that waits for ever
MOST_GROWTH = 2**30
LIMITS = {
    "NNRT_MAX_EVALUATIONS": "200",
    "NNRT_MAX_MEMORY": "32MiB",
    "NNRT_MAX_UNPACKED": "32MiB",
    "NNRT_MAX_LOOP_COPIES": "1000",
}
SOUND = ("result", "refusal", "too large to feed")


class Case(NamedTuple):
    kind: str
    seed: int
    number: int

    def __str__(self):
        return f"{self.kind}:{self.seed}:{self.number}"


class Outcome(NamedTuple):
    name: str
    details: str = ""


def drawn(seed, number, kinds=()):
    weights = {k.__name__: w for k, w in KINDS.items() if not kinds or k.__name__ in kinds}
    (kind,) = Random(f"{seed}:{number}").choices(list(weights), list(weights.values()))
    return Case(kind, seed, number)


def play(case, folder):
    (kind,) = (kind for kind in KINDS if kind.__name__ == case.kind)
    os.environ.update(LIMITS)
    with chdir(folder), warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", RuntimeWarning)
        try:
            kind(Random(str(case)))
        except nnrt.NnrtError as error:
            return Outcome("refusal", str(error))
        except TooLargeError:
            return Outcome("too large to feed")
        except Exception as error:
            return Outcome(type(error).__name__, traceback.format_exc(-8))
    return Outcome("result")


def _serve(connection, folder, player):
    os.environ["NNRT_CACHE_DIR"] = str(folder / "cache")
    with (folder / "stack").open("w") as stack, suppress(EOFError):
        faulthandler.enable(stack)
        if os.name == "posix":  # Windows ends a process with no signal
            faulthandler.register(signal.SIGTERM, stack, chain=True)
        connection.send(None)
        while True:
            case = connection.recv()
            with TemporaryDirectory(dir=folder) as own:
                connection.send(player(case, own))


class Supervisor:
    def __init__(self, folder, player=play):
        self._folder, self._player, self._child = Path(folder), player, None

    def run(self, case):
        if self._child is None:
            self._start()
        watched, started = psutil.Process(self._child.pid), time.monotonic()
        spent, memory = sum(watched.cpu_times()[:2]), watched.memory_info().rss
        self._connection.send(case)
        while not self._connection.poll(0.05):
            if watched.memory_info().rss > memory + MOST_GROWTH:
                return self._ended("runaway memory")
            is_late = time.monotonic() > started + MOST_SECONDS
            if is_late or sum(watched.cpu_times()[:2]) > spent + MOST_CPU_SECONDS:
                return self._ended("hang")
        try:
            return self._connection.recv()
        except EOFError:
            return self._ended("crash")

    def close(self):
        if self._child is not None:
            self._connection.close()
            self._child.join(5)
            self._child.kill()
            self._child.join()
            self._child = None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, self._folder, self._player))
        self._child.start()
        theirs.close()
        self._connection.recv()

    def _ended(self, name):
        self._child.terminate()  # which makes it write its stack
        self.close()
        return Outcome(name, "".join((self._folder / "stack").read_text().splitlines(True)[-60:]))
