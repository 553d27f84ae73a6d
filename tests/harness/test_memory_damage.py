"""A kernel whose output is right fails all the same if it touches memory that isn't its own."""

import pytest

from .. import kernels

RIGHT = "y[v] = x[v] + x[v]"
DAMAGE = {
    "y[v + v // 63] = x[v]": "wrote outside `y`",
    "y[v - 1 + T.min(v, 1)] = x[v]": "wrote outside `y`",
    "x[v] = x[v] * T.float32(3)": "wrote to its input `x`",
}


@pytest.mark.parametrize("statement", DAMAGE)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_stray_write_fails(statement, device, miscompiled, request):
    kernel = (
        kernels.thread_bound()
        if device == "gpu"
        else kernels.elementwise("x[v] + x[v]")
    )
    indent = "\n" + " " * (16 if device == "gpu" else 12)
    steps = [statement, RIGHT] if statement.startswith("y") else [RIGHT, statement]
    machine = request.getfixturevalue(device)
    outcome = miscompiled(kernel, RIGHT, indent.join(steps), machine=machine)
    assert outcome.verdict == (1, "failed", "run")
    assert DAMAGE[statement] in outcome.result["error"]


def test_a_read_past_the_end_fails_on_the_cpu(miscompiled):
    harmless = "= T.Select(x[v + 1] == T.float32(77), T.float32(0), x[v])"
    outcome = miscompiled(kernels.elementwise("x[v]"), "= x[v]", harmless)
    assert (outcome.verdict, outcome.result["signal"]) == (
        (1, "failed", "run"),
        "SIGSEGV",
    )
    assert "past the end" in outcome.text


def test_a_value_from_just_past_an_odd_end_is_nan(miscompiled):
    kernel = kernels.elementwise("x[v]", size=5)
    outcome = miscompiled(kernel, "= x[v]", "= x[v] + x[v + 1] * T.float32(1e-30)")
    assert outcome.verdict == (1, "failed", "check")
    assert "got nan" in outcome.text


def test_a_kernel_with_no_reference_is_guarded_too(script, cpu):
    outcome = cpu(script(kernels.elementwise("x[v]").replace("y[v] =", "y[v + 1] =")))
    assert outcome.code == 1
    assert "wrote outside `y`" in outcome.text
