"""Which reference a script uses, what it says of it, and what only an independent one finds."""

import numpy as np
import pytest

from reprogen.script.opening import open_kernel
from reprogen.script.read import read_file

from .. import kernels
from ..kernels import elementwise
from ..support import edit

WRONG_EXP = """
def schedule(sch):
    def lower(call):
        return tvm.tirx.exp2(call.args[0])

    tvm.tirx.op.register_intrin_lowering("tirx.exp", "llvm", f=lower, level=99)
"""
EXTERN = 'T.call_pure_extern("float32", "cbrtf", x[v])'


def references(outcome):
    return {row["reference"] for row in outcome.rows}


def last_line(outcome):
    return outcome.text.strip().splitlines()[-1]


def test_a_fault_that_every_build_shares_is_found(script, cpu, save):
    schedules = {"wrong": f"{save(WRONG_EXP, 'wrong.py')}:schedule"}
    path = script(kernels.softmax(4, 64), schedules=schedules, schedule="wrong")
    assert cpu(path).verdict == (1, "failed", "check")
    outcome = cpu(path, "--schedule", "none")
    assert references(outcome) == {"numpy"}
    assert "(NumPy)" in last_line(outcome)


def test_without_a_numpy_form_the_last_line_says_how_little_was_checked(
    script, cpu, cli
):
    path = script(elementwise(EXTERN))
    assert open_kernel(path).analysis.no_numpy == "T.call_pure_extern"
    outcome = cpu(path)
    assert (outcome.checks, references(outcome)) == ({"matched"}, {"tvm"})
    assert "compared with nothing but itself" in last_line(outcome)
    assert "nothing but their own build" in cli("run", path, "--target", "llvm")[1]


def test_a_scheduled_build_is_not_its_own_reference(miscompiled):
    outcome = miscompiled(elementwise(EXTERN), "cbrtf", "cbrtf")
    assert references(outcome) == {"tvm"}
    assert "itself" not in last_line(outcome)


def test_an_edited_kernel_is_not_held_to_its_old_numpy_form(script, cpu, cli):
    path = script(elementwise("x[v] + T.float32(2)"))
    edit(path, "x[v] + T.float32(2.0)", "x[v] + T.float32(3.0)")
    outcome = cpu(path)
    assert (outcome.checks, references(outcome)) == ({"matched"}, {"tvm"})
    assert cli("upgrade", path)[0] == 0
    assert "x + 3.0" in path.read_text()
    assert references(cpu(path)) == {"numpy"}


def test_a_thread_bound_kernel_is_checked(script, gpu):
    outcome = gpu(script(kernels.thread_bound()))
    assert (outcome.checks, references(outcome)) == ({"matched"}, {"numpy"})


def test_an_all_zero_reference_can_refute(miscompiled):
    kernel = elementwise("T.float32(0)")
    assert miscompiled(kernel, "T.float32(0.0)", "T.float32(7)").code == 1
    right = miscompiled(kernel, "T.float32(0.0)", "T.float32(0.0)")
    assert right.checks == {"matched"}
    assert "y was constant" in right.text


def exact_sum(x):
    return x.astype("int64") + 250


def halves(x):
    return x / 2


@pytest.mark.parametrize(
    ("expression", "dtype", "reference"),
    [("x[v] + T.uint8(250)", "uint8", exact_sum), ("x[v] // 2", "int32", halves)],
)
def test_a_supplied_reference_is_not_cast_to_the_kernels_type(
    expression, dtype, reference, script, cpu
):
    outcome = cpu(
        script(elementwise(expression, out=dtype, x=dtype), reference=reference)
    )
    assert (outcome.checks, references(outcome)) == ({"mismatched"}, {"supplied"})


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_a_supplied_reference_that_overflows_blames_no_kernel(script, cpu):
    outcome = cpu(script(kernels.softmax(4, 64, "float32"), reference=naive_softmax))
    assert outcome.checks == {"matched"}


@pytest.mark.parametrize(
    ("expression", "dtype", "literal"),
    [
        ("T.max(x[v], T.min_value({!r}))", "float64", "e+308"),
        ("T.min(x[v], T.max_value({!r}))", "uint64", "max_value"),
    ],
)
def test_the_ends_of_64_bit_types_parse(expression, dtype, literal, script, cpu):
    path = script(elementwise(expression.format(dtype), out=dtype, x=dtype))
    assert literal in read_file(path).pair.kernel
    assert cpu(path).checks == {"matched"}
