import os
import time
from contextlib import closing
from random import Random

import pytest

from fuzzing import supervisor
from fuzzing.cases import KINDS
from fuzzing.networks import grown
from fuzzing.supervisor import SOUND, Case, Supervisor
from nnrt.functions import FUNCTIONS


@pytest.mark.slow
def test_seeded_cases_give_a_result_or_a_refusal(tmp_path):
    cases = [Case(kind.__name__, 0, n) for kind, share in KINDS.items() for n in range(share)]
    with closing(Supervisor(tmp_path)) as watching:
        outcomes = {case: watching.run(case) for case in cases}
    found = [
        f"{case}: {o.name}\n{o.details}" for case, o in outcomes.items() if o.name not in SOUND
    ]
    assert not found, "\n".join(found)
    assert sum(outcome.name == "result" for outcome in outcomes.values()) > len(cases) / 3


def test_the_generator_reaches_every_function():
    built_in = [kind for kind in FUNCTIONS if FUNCTIONS[kind].built_in]
    missed = [k for k in built_in if not any(grown(Random(n), [k]).function for n in range(10))]
    assert not missed


def misbehave(case, folder):
    if case == "crash":
        os._exit(9)
    held = b"1" * 2**27 if case == "runaway memory" else b""
    while held or case == "hang":
        time.sleep(0.01 * len(held[:1]))
    return supervisor.Outcome("result")


@pytest.mark.sampled
@pytest.mark.parametrize("fault", ["crash", "hang", "runaway memory"])
def test_the_supervisor_names_a_fault_and_goes_on(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(supervisor, "MOST_CPU_SECONDS", 1 if fault == "hang" else 20)
    monkeypatch.setattr(supervisor, "MOST_GROWTH", 2**26)
    with closing(Supervisor(tmp_path, misbehave)) as watching:
        assert [watching.run(case).name for case in (fault, "sound")] == [fault, "result"]
