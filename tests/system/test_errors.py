"""An error on one line, and when two failures are the same one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen.model.failure import cause_of_exception, cause_of_signal
from reprogen.system.errors import describe, headline

from .. import kernels

FILLER = "\n".join(f"    line {n} of the kernel's text" for n in range(30))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("ValueError: this can't be built:\n  too deep", "too deep"),
        (f"ValueError: this can't be built:\ntoo deep\n{FILLER}", "too deep"),
        (f"ScheduleError: in 'bind'.\n{FILLER}\nError message: not affine", "affine"),
        (f"E: NVRTC failed\nk.cu(9): error: a is undefined\n{FILLER}", "undefined"),
        (f"RuntimeError: it failed\n{FILLER}\nno space left\n    ^^^^", "no space"),
    ],
)
def test_a_headline_keeps_the_first_line_and_the_cause(error, cause):
    line = headline(error)
    assert line.startswith(error.partition("\n")[0])
    assert cause in line


@given(st.lists(st.text(max_size=400), max_size=5).map("\n".join))
def test_a_headline_is_one_bounded_line(error):
    line = headline(error)
    assert len(line.splitlines()) <= 1
    assert len(line) < 620


def test_an_exception_without_a_message():
    assert describe(AssertionError()) == "AssertionError"


def explains_on_its_second_line(sch):
    raise ValueError("This kernel can't be scheduled:\nits loops are too deep")


def test_the_cause_reaches_every_report(script, cli, tmp_path):
    schedules = {"s": explains_on_its_second_line}
    path = script(kernels.dynamic(), target="llvm", schedules=schedules, schedule="s")
    outputs = {"html": "r.html", "csv": "r.csv", "junit": "r.xml"}
    flags = [word for kind, name in outputs.items() for word in (f"--{kind}", name)]
    reports = {
        "run": cli("run", path, *flags)[1],
        "reduce": cli("reduce", path, "--time-limit", 0)[1],
        "export": cli("export", path, "--format", "minimal")[2],
    }
    reports |= {kind: (tmp_path / name).read_text() for kind, name in outputs.items()}
    reports["html"] = reports["html"].partition("<pre")[0]  # which has all of the error
    assert [name for name, text in reports.items() if "too deep" not in text] == []


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("E: bad node at 0x7f12, extent 48", "E: bad node at 0x55aa, extent 2", True),
        ('E: no buffer "a" in the block', 'E: no buffer "b" in the block', True),
        ("KeyError: \"'layout'\"", "KeyError: \"'memory'\"", False),
        (
            'E: NVRTC failed\nk.cu(9): error: identifier "a" is undefined',
            'E: NVRTC failed\nk.cu(70): error: identifier "b" is undefined',
            False,
        ),
        (
            "E: in the primitive 'bind'.\nError message: too long",
            "E: in the primitive 'bind'.\nError message: not affine",
            False,
        ),
        ("E: it can't be built:\ntoo deep", "E: it can't be built:\ntoo wide", False),
    ],
)
def test_when_errors_are_the_same(a, b, same):
    assert (cause_of_exception(a, []) == cause_of_exception(b, [])) == same


def test_failures_without_a_message():
    in_f, in_g = (cause_of_exception("AssertionError", [f"a.py:{n}"]) for n in "fg")
    assert in_f != in_g
    assert cause_of_signal("SIGFPE") != cause_of_signal("SIGSEGV")
