"""Inputs that reach a fault which values in (-1, 1) don't, and that alarm no right kernel."""

import re

import pytest
from tvm import te, topi

from reprogen.script.opening import open_kernel

from .. import kernels
from ..kernels import elementwise
from ..support import edit, reproducer_of


def of_rows(function, dtype="float32", rows=16, columns=64):
    x = te.placeholder((rows, columns), dtype, "x")
    return te.create_prim_func([x, function(x)])


def centred_squares(x):
    mean = topi.sum(x, 1, keepdims=True) / 64.0
    k = te.reduce_axis((0, 64), "k")
    return te.compute(
        (16,), lambda i: te.sum((x[i, k] - mean[i, 0]) * (x[i, k] - mean[i, 0]), k), "y"
    )


def norm(x):
    return x * topi.rsqrt(topi.sum(x * x, 1, keepdims=True) / 64.0 + 1e-12)


def ints(expression, dtype="int32"):
    return elementwise(expression, out=dtype, x=dtype)


def lookup(index):
    return elementwise(f"t[{index}]", t=("float32", 16), k="int32")


def sampled(expression):
    return elementwise(expression, t=("float32", 16), x="float32")


def quantised():
    whole = "T.round(x[v] * T.float32(2))"
    clamped = f"T.max(T.min({whole}, T.float32(32767)), T.float32(-32768))"
    return elementwise(f'T.Cast("int16", {clamped})', out="int16")


AT = 'T.Cast("int32", T.floor(x[v]))'

# The kernel, a piece of it, what a compiler makes of that piece, and the round that shows it.
FAULTS = {
    "lost clamp": (
        lambda: elementwise("T.min(x[v], T.float32(1000))"),
        "T.min(x[v], T.float32(1000.0))",
        "x[v]",
        "wide",
    ),
    "strict comparison": (
        lambda: elementwise("x[v] >= T.float32(0.3)", out="bool"),
        ">=",
        ">",
        "edge",
    ),
    "threshold behind arithmetic": (
        lambda: elementwise(
            "x[v] * T.float32(4) + T.float32(3) > T.float32(203)", out="bool"
        ),
        "203.0",
        "209.0",
        "edge",
    ),
    "lost max-shift": (
        lambda: kernels.softmax(4, 64, "float32"),
        " - T_softmax_maxelem[v_i0]",
        "",
        "wide",
    ),
    "unstable sigmoid": (
        lambda: elementwise("T.sigmoid(x[v])"),
        "T.sigmoid(x[v])",
        "T.exp(x[v]) / (T.exp(x[v]) + T.float32(1))",
        "wide",
    ),
    "maximum from zero": (
        lambda: of_rows(lambda x: topi.max(x, 1)),
        "T.float32(-340282346638528859811704183484516925440.0)",
        "T.float32(0)",
        "negative",
    ),
    "wrong epsilon": (
        lambda: of_rows(norm),
        "T.float32(9.9999999999999998e-13)",
        "T.float32(1e-13)",
        "tiny",
    ),
    "variance in one pass": (
        lambda: of_rows(centred_squares),
        "(x[v_i, v_k] - T_divide[v_i, 0]) * (x[v_i, v_k] - T_divide[v_i, 0])",
        "(x[v_i, v_k] * x[v_i, v_k] - T_divide[v_i, 0] * T_divide[v_i, 0])",
        "offset",
    ),
    "ties away from even": (
        lambda: elementwise("T.nearbyint(x[v])"),
        "T.nearbyint(x[v])",
        "T.floor(x[v] + T.float32(0.5))",
        "wide|edge",
    ),
    "truncating cast": (
        lambda: elementwise('T.Cast("float16", x[v])', out="float16"),
        '"float16", x[v]',
        '"float16", T.reinterpret("float32", T.reinterpret("uint32", x[v]) & T.uint32(0xFFFFE000))',
        "random",
    ),
    "flushed float16": (
        lambda: elementwise("x[v] + x[v]", out="float16", x="float16"),
        "= x[v] + x[v]",
        "= T.Select(T.abs(x[v]) < T.float16(6e-5), T.float16(0), x[v] + x[v])",
        "subnormal",
    ),
    "narrower integer": (
        lambda: ints("x[v] + T.int64(1)", "int64"),
        "= x[v]",
        '= T.Cast("int64", T.Cast("int32", x[v]))',
        "wide",
    ),
    "signed for unsigned": (
        lambda: elementwise('T.Cast("float32", x[v])', x="uint8"),
        '"float32", x[v]',
        '"float32", T.Cast("int8", x[v])',
        "wide",
    ),
    "index beyond a clamp": (
        lambda: lookup("T.max(T.min(k[v], 15), 0)"),
        "= t[T.max(T.min(k[v], 15), 0)]",
        "= t[k[v] % 16]",
        "high index",
    ),
    "index from the end": (
        lambda: lookup("T.Select(k[v] < 0, k[v] + 16, k[v])"),
        "k[v] + 16",
        "0",
        "negative index",
    ),
    "early saturation of int16": (
        quantised,
        "T.float32(32767.0)",
        "T.float32(32000)",
        "edge",
    ),
    "coordinate beyond a clamp": (
        lambda: sampled('t[T.Cast("int32", T.min(T.abs(x[v]), T.float32(15)))]'),
        "T.min(T.fabs(x[v]), T.float32(15.0))",
        "T.min(T.fabs(x[v]), T.float32(14.0))",
        "wide",
    ),
    "coordinate beyond a test": (
        lambda: sampled(f"T.if_then_else(-1 <= {AT} and {AT} < 15, t[{AT} + 1], 0.0)"),
        "< 15",
        "< 14",
        "wide|edge",
    ),
    "lost term of a maximum": (
        lambda: of_rows(lambda x: topi.max(x, 1), columns=1000),
        "T.grid(16, 1000)",
        "T.grid(16, 999)",
        "one high",
    ),
    "lost term of a minimum over the first axis": (
        lambda: of_rows(lambda x: topi.min(x, 0), rows=1000, columns=2),
        "T.grid(2, 1000)",
        "T.grid(2, 999)",
        "one low",
    ),
    "lost term of all": (
        lambda: of_rows(lambda x: topi.all(x, 1), "bool"),
        "T.grid(16, 64)",
        "T.grid(16, 63)",
        "one low",
    ),
    "last row of a table": (
        lambda: elementwise("t[k[v]]", t=("float32", 50000), k="int32"),
        "= t[k[v]]",
        "= t[T.min(k[v], 49998)]",
        "edge index",
    ),
    "index to ignore": (
        lambda: elementwise(
            "T.if_then_else(k[v] == -100, 0.0, t[k[v]])", t=("float32", 16), k="int32"
        ),
        "-100, T.float32(0.0)",
        "-100, T.float32(1.0)",
        "edge index",
    ),
    "lost rounding error": (
        lambda: elementwise('x[v] - T.Cast("float32", T.Cast("float16", x[v]))'),
        '- T.Cast("float32", T.Cast("float16", x[v]))',
        "- x[v]",
        "random",
    ),
    "one float scalar for another": (
        lambda: elementwise("x[v] * a + b").replace(
            "y: T.Buffer", "a: T.float32, b: T.float32, y: T.Buffer"
        ),
        "+ b",
        "+ a",
        "exact",
    ),
    "row of minus infinity": (
        lambda: of_rows(
            lambda x: topi.min(topi.equal(x, -float("inf")).astype("int8"), 1)
        ),
        'T.float32("-inf")',
        "T.float32(77)",
        "masked",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_subtle_fault_is_found(name, miscompiled):
    make, right, wrong, kind = FAULTS[name]
    outcome = miscompiled(make(), right, wrong, "--check-only")
    assert outcome.verdict == (1, "failed", "check"), outcome.text
    assert re.search(f"on ({kind}) inputs", outcome.result["error"]), outcome.text


@pytest.mark.parametrize("name", FAULTS)
def test_its_right_form_matches(name, script, cpu):
    outcome = cpu(script(FAULTS[name][0]()), "--check-only")
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text


@pytest.mark.parametrize(
    "expression",
    [
        "T.sin(x[v]) * T.cos(z[v])",
        "T.exp(x[v]) + T.tanh(z[v]) + T.sigmoid(x[v] * z[v])",
        "T.log(x[v] * x[v] + T.float32(1)) / T.pow(T.abs(z[v]) + T.float32(1), T.float32(1.5))",
        'T.Cast("float32", x[v] > T.float32(0)) + z[v]',
    ],
)
def test_fast_math_raises_no_alarm(expression, script, gpu):
    outcome = gpu(
        script(elementwise(expression, x="float32", z="float32")), "--check-only"
    )
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text


def test_a_coordinate_that_is_tested_on_one_side_keeps_its_range(script, cpu):
    path = script(sampled(f"T.if_then_else(0 <= {AT}, t[{AT}], 0.0)"))
    drawn = [each.draws for each in open_kernel(path).analysis.cases[0].rounds[2:]]
    assert drawn
    assert not any("x" in each for each in drawn)
    assert cpu(path, "--check-only").checks == {"matched"}


def test_the_stand_in_errs_as_fast_math_may(script, gpu, cpu):
    path = script(elementwise("T.sin(x[v] * T.float32(512))"))
    outcome = gpu(path, "--check-only")
    assert outcome.code == 0, outcome.text
    assert cpu(path, "--check-only", "--rtol", 1e-6).code == 0
    assert gpu(path, "--check-only", "--rtol", 1e-6).code == 1


@pytest.mark.parametrize(
    "test", ["1 < n and n < 8", "n == 63", "n % 64 == 1 and n > 1"]
)
def test_a_path_for_other_sizes_is_checked(test, miscompiled):
    outcome = miscompiled(
        kernels.dynamic("x[v]"), "= x[v]", f"= T.Select({test}, x[0], x[v])"
    )
    assert outcome.verdict == (1, "failed", "check")
    assert "mismatched" in outcome.checks


def test_the_timed_samples_stay_as_they_are(script, cpu):
    path = script(kernels.dynamic())
    outcome = cpu(path)
    assert [row["variables"]["n"] for row in outcome.rows] == [1, 131, 512, 2048]
    assert all(row["times"] for row in outcome.rows)
    extra = outcome.result["extra_samples"]
    assert [(r["variables"]["n"], r["check"], r["times"]) for r in extra] == [
        (n, "matched", []) for n in (3, 63, 65, 6, 12, 24, 48, 96, 50021)
    ]
    assert not cpu(path, "--var", "n=8").result["extra_samples"]
    pinned = script(kernels.dynamic(), variables={"n": [64, 128]})
    assert not open_kernel(pinned).analysis.extra_samples


def with_scalar(expression):
    return elementwise(expression).replace("y: T.Buffer", "m: T.int64, y: T.Buffer")


def test_a_flag_is_tried_off_and_on(miscompiled):
    kernel = with_scalar("T.if_then_else(m > T.int64(0), x[v] * x[v], x[v])")
    outcome = miscompiled(kernel, "m > T.int64(0)", "m >= T.int64(0)")
    assert "on m=0 inputs" in outcome.result["error"]


def test_each_mode_is_tried(miscompiled):
    kernel = with_scalar("T.if_then_else(m == T.int64(2), x[v] * x[v], x[v])")
    outcome = miscompiled(kernel, "x[v] * x[v]", "x[v] + x[v]")
    assert "on m=2 inputs" in outcome.result["error"]


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_a_float_split_into_two_narrow_ones_matches(narrow, script, cpu):
    signature = 'x: T.Buffer((64,), "float32"), '
    signature += f'hi: T.Buffer((64,), "{narrow}"), lo: T.Buffer((64,), "{narrow}")'
    body = f"""
        for i in range(64):
            hi[i] = T.Cast("{narrow}", x[i])
            lo[i] = T.Cast("{narrow}", x[i] - T.Cast("float32", hi[i]))
    """
    outcome = cpu(script(kernels.prim_func(signature, body)), "--check-only")
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text
    assert "constant" not in outcome.text


def test_a_tolerance_of_the_users_says_what_it_leaves_out(script, cpu):
    outcome = cpu(script(elementwise("x[v]")), "--rtol", 0, "--check-only")
    assert "only the exact and random inputs" in outcome.text


def test_a_variable_may_be_zero_where_the_kernel_allows(script, cpu, cli):
    offset = script(with_scalar('x[v] + T.Cast("float32", m)'))
    assert cpu(offset, "--var", "m=0").checks == {"matched"}
    assert cli("run", offset, "--target", "llvm", "--var", "m=0")[0] == 0
    wrong = "def reference(x, m, y, **_): y[:] = x + 1"
    edit(offset, "\ndef rounds(", f"\n{wrong}\ndef rounds(")
    assert cpu(offset, "--var", "m=0").verdict == (1, "failed", "check")
    for kernel in (with_scalar("x[v + m - T.int64(1)]"), with_scalar("x[v // m]")):
        assert not reproducer_of(kernel).analysis.may_be_zero
    outcome = cpu(script(kernels.dynamic()), "--var", "n=0")
    assert outcome.code == 2
    assert "n > 0" in outcome.text
    assert cli("generate", "model.py", "--var", "n=0")[0] == 2


def test_special_values_are_asked_for_and_worded_as_undefined(miscompiled):
    fault = (
        elementwise("x[v] + x[v]"),
        "= x[v] + x[v]",
        "= T.Select(T.isnan(x[v]), T.float32(0), x[v] + x[v])",
    )
    assert miscompiled(*fault).code == 0
    outcome = miscompiled(*fault, "--special-values")
    assert outcome.code == 1
    assert "it may be no bug" in outcome.text


def test_special_values_go_with_a_tolerance_of_the_users(miscompiled):
    wrong = "= T.Select(T.isnan(x[v]), T.float32(0), x[v] + x[v])"
    fault = elementwise("x[v] + x[v]"), "= x[v] + x[v]", wrong
    assert miscompiled(*fault, "--special-values", "--rtol", 1e-3).code == 1


def test_a_zero_divisor_is_a_special_value(script, cpu):
    path = script(elementwise("x[v] // z[v]", out="int32", x="int32", z="int32"))
    assert cpu(path).code == 0
    outcome = cpu(path, "--special-values")
    assert outcome.code == 1
    assert "it may be no bug" in outcome.text


def test_a_branch_that_was_never_taken_is_named(script, cpu):
    rare = "T.Select(T.sin(x[v]) * x[v] == T.float32(0.123), T.float32(5), x[v])"
    outcome = cpu(script(elementwise(rare)))
    assert outcome.code == 0
    assert "a branch was never taken: np.where in line 3" in outcome.text
    assert not cpu(script(FAULTS["lost clamp"][0]())).result["warnings"]


def test_check_only_times_nothing_on_the_native_target(script, no_gpu, cli):
    path = script(kernels.dynamic())
    outcome = no_gpu(path, "--target", "native", "--check-only")
    assert (outcome.code, outcome.checks, len(outcome.rows)) == (0, {"matched"}, 13)
    assert not any(row["times"] for row in outcome.rows)
    assert "13 of 13 samples ran" in outcome.text
    assert "--target native" in no_gpu(path).text
    code, out, _ = cli("run", path, "--target", "native", "--check-only")
    assert code == 0
    assert "13 of 13" in out
    assert "against NumPy" in out
    assert no_gpu(path, "--check-only", "--no-check").code == 2
