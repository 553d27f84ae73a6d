"""However a job ends in its child, the parent learns how, and what it last reported."""

import os
import signal
import time

import pytest

from reprogen.engine.isolation import run_in_child
from reprogen.harness.isolating import in_child


def fail():
    raise KeyError("lost")


ENDINGS = {
    "exception": fail,
    "signal": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(3),
    "hang": lambda: time.sleep(60),
}


def test_a_result_comes_back():
    assert run_in_child(lambda report: report(1) or 2, 60).value == 2


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_last_report_outlives_the_child(ending):
    end = run_in_child(
        lambda report: report("so far") or ENDINGS[ending](), timeout=0.5
    )
    assert (end.ending, end.value) == (ending, "so far")


def test_an_exception_has_its_frames():
    assert run_in_child(lambda _: fail(), 60).frames[-1] == "test_isolating.py:fail"


def test_a_step_that_may_wait_is_no_hang():
    def wait(send):
        return time.sleep(0.4) or {"ending": "finished"}

    assert in_child(wait, {"stage": None}, timeout=0.1)["ending"] == "finished"
