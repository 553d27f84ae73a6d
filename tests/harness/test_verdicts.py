"""Correct kernels match, wrong ones don't, and what can't be told is said to be so."""

import json

import numpy as np
import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import te

import reprogen
from reprogen.harness.comparing import relative_errors

from .. import kernels
from ..kernels import elementwise

HARD = {
    "fp16 matmul": lambda: kernels.matmul(2, 64, 11008),
    "bf16 matmul": lambda: kernels.matmul(2, 64, 4096, "bfloat16"),
    "dot product": lambda: kernels.matmul(1, 1, 4096, "float32"),
    "fp16 softmax": lambda: kernels.softmax(2, 32000),
    "fp32 softmax": lambda: kernels.softmax(8, 32000, "float32"),
    "fp64 softmax": lambda: kernels.softmax(8, 32000, "float64"),
    "scaled softmax": lambda: kernels.softmax_of(lambda x, _: x / 8, 32000, "float32"),
    "softmax of a sum": lambda: kernels.softmax_of(lambda x, z: x + z, 4096, "float16"),
    "sum of like terms": lambda: kernels.row_sum(lambda x: x + 0.3, 50000),
    "sqrt and log": lambda: elementwise(
        "T.sqrt(x[v]) + T.log(z[v])", x="float32", z="float32"
    ),
    "integer division": lambda: elementwise(
        "x[v] // z[v]", out="int32", x="int32", z="int32"
    ),
    "lookup": lambda: elementwise("table[i8[v] + 2]", table=("float32", 5), i8="int8"),
    "wrapped lookup": lambda: elementwise(
        "table[T.Select(k[v] < 0, k[v] + 3, k[v])]", table=("float32", 3), k="int32"
    ),
    "4-bit": lambda: elementwise(
        'T.Cast("float16", q[v] >> T.uint32(28) & T.uint32(15)) * s[v]',
        out="float16",
        q="uint32",
        s="float16",
    ),
    "large angle": lambda: elementwise(
        'T.sin(T.Cast("float32", v * 4099) / T.float32(3) + x[v])'
    ),
    "bits": lambda: elementwise(
        'T.reinterpret("float16", h[v] & T.uint16(0x3fff))', out="float16", h="uint16"
    ),
    "float8": lambda: elementwise('T.Cast("float8_e4m3fn", x[v])', out="float8_e4m3fn"),
}


@pytest.mark.parametrize("name", HARD)
def test_no_false_alarm(name, script, cpu):
    outcome = cpu(script(HARD[name]()), "--rounds", 2)
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text
    assert "NaN" not in outcome.text


def test_a_softmax_whose_sum_stalls_is_not_blamed(script, cpu):
    """In float16, its sum of a thousand like terms is off by 3%."""
    outcome = cpu(script(kernels.softmax_of(lambda x, _: x / 8, 1000, "float16")))
    assert (outcome.code, outcome.checks) == (0, {"not checked"}), outcome.text


def test_a_scale_may_be_fused_with_the_max_shift(script, cpu):
    """A fused multiply-add, as on a GPU, leaves the rounding error of the maximum."""
    sch = tvm.s_tir.Schedule(kernels.softmax_of(lambda x, _: x * 0.3, 64, "float32"))
    sch.compute_inline(sch.get_sblock("logits"))
    mcpu = tvm.target.codegen.llvm_get_system_cpu()
    target = {"kind": "llvm", "mcpu": mcpu, "fast-math-contract": True}
    outcome = cpu(script(sch.mod["main"]), "--target", json.dumps(target))
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text


@pytest.mark.parametrize(
    "right, wrong",
    [
        (" - T_softmax_maxelem[v_i0]", ""),
        ("v_i0] + T_softmax_exp[v_i0, v_k]", "v_i0] + T_softmax_exp[v_i0, v_k // 2]"),
    ],
)
def test_a_long_softmax_of_a_sum_is_still_checked(right, wrong, miscompiled):
    kernel = kernels.softmax_of(lambda x, z: x + z, 4096, "float16")
    assert miscompiled(kernel, right, wrong).verdict == (1, "failed", "check")


def test_dropped_term_hides_in_no_rounding(miscompiled):
    outcome = miscompiled(
        kernels.matmul(1, 64, 4096),
        "T.int64(64), T.int64(4096)):",
        "T.int64(64), T.int64(4095)):",
    )
    assert outcome.verdict == (1, "failed", "check")
    for words in (
        "64 of 64 elements of y differ",
        "worst at [0, 0, ",
        "got ",
        "expected ",
    ):
        assert words in outcome.result["error"]


def test_all_zero_softmax_fails(miscompiled):
    outcome = miscompiled(
        kernels.softmax(1, 32000), "] / T_softmax_expsum[v_i0]", "] * T.float16(0)"
    )
    assert outcome.checks == {"mismatched"}


@pytest.mark.parametrize("dtype", ["float16", "int32", "bool"])
def test_unwritten_output_fails(dtype, miscompiled):
    outcome = miscompiled(
        elementwise("x[v]", out=dtype, x=dtype),
        "y[v] = x[v]",
        "if v < 63:\n                y[v] = x[v]",
        "--rounds",
        3,
    )
    assert outcome.verdict == (1, "failed", "check")
    assert "never written" in outcome.text or dtype == "bool"


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_one_nan_or_infinity_fails(value, miscompiled):
    outcome = miscompiled(
        elementwise("x[v]"), "= x[v]", f'= T.Select(v == 7, T.float32("{value}"), x[v])'
    )
    assert f"worst at [7]: got {value}" in outcome.result["error"]


def test_tolerance_can_be_overridden(miscompiled):
    def code(*options):
        return miscompiled(
            elementwise("x[v] + x[v]"),
            "= x[v] + x[v]",
            "= x[v] * T.float32(2.002)",
            *options,
        ).code

    assert [
        code(),
        code("--rtol", 2e-3),
        code("--rtol", 0, "--atol", 1e-2),
        code("--rtol", 0, "--atol", 1e-4),
    ] == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("expression", "length"),
    [("T.sqrt(T.float32(-1) - x[v] * x[v])", 64), ("x[v + 1]", 63)],
)
def test_nothing_to_go_by_is_not_a_pass(expression, length, script, cpu):
    outcome = cpu(script(elementwise(expression, size=length)))
    assert (outcome.code, outcome.checks) == (0, {"not checked"})
    assert "RAN, NOT CHECKED" in outcome.text
    assert "--reference" in outcome.text


SEGMENTS = kernels.prim_func(
    'starts: T.Buffer((2,), "int32"), counts: T.Buffer((2,), "int32"), x: T.Buffer((6,), "float32"), y: T.Buffer((2,), "float32")',
    """
    for i in range(2):
        y[i] = T.float32(0)
        for j in range(counts[i]):
            y[i] = y[i] + x[starts[i] + j]
    """,
)


def test_no_valid_inputs_until_they_are_supplied(script, cpu):
    outcome = cpu(script(SEGMENTS))
    assert (outcome.code, outcome.checks) == (
        125,
        {"not checked"},
    )
    assert "--inputs" in outcome.text
    tables = {"starts": np.array([0, 4], "int32"), "counts": np.array([4, 2], "int32")}
    assert cpu(script(SEGMENTS, inputs=tables)).checks == {"matched"}


def identity(x):
    return x


@pytest.mark.parametrize(("size", "beside"), [(5, False), (50_000, True)])
def test_real_values_reproduce_a_bug_that_depends_on_data(
    size, beside, cli, save, cpu, tmp_path
):
    save(kernels.dynamic("T.min(x[v], T.float32(100))"))
    save(
        "import numpy as np\nimport absent\n\nONE = 1\n\ndef same(x):\n    return np.copy(x) * ONE\n",
        "ref.py",
    )
    options = ["generate", "model.py", "--reference", "ref.py:same"]
    path, data = (
        tmp_path / "generated/kernel.py",
        tmp_path / "generated/kernel.inputs.npz",
    )
    np.savez(tmp_path / "real.npz", x=np.linspace(1, 101, size, dtype="float32"))
    assert cli(*options, "--inputs", "real.npz")[0] == 0
    assert cli(*options, "--inputs", "real.npz", "--check")[0] == 0
    assert data.exists() == beside
    assert f"worst at [{size - 1}]: got 100.0, expected 101.0" in cpu(path).text
    if beside:
        data.rename(tmp_path / "away")
        assert cpu(path).code == 125
        data.write_bytes(b"other values")
        assert cpu(path).code == 2
    path.unlink()
    cli(*options)
    assert "on wide inputs" in cpu(path).text


def test_inputs_and_references_that_cannot_work(script, cpu):
    with pytest.raises(reprogen.ReprogenError, match=r"float64\[64\].*float32\[64\]"):
        script(elementwise("x[v]"), inputs={"x": np.ones(64)})
    with pytest.raises(reprogen.ReprogenError, match="plain `def`"):
        script(elementwise("x[v]"), reference=lambda x: x)
    outcome = cpu(script(elementwise("x[v]", x=("float32", 65)), reference=identity))
    assert outcome.code == 2
    assert "shapes" in outcome.text


def test_bfloat16_inputs_survive(script, cpu):
    values = tvm.runtime.empty((64,), "bfloat16").numpy()
    values[:] = 1.5
    outcome = cpu(
        script(
            elementwise("x[v] + x[v]", out="bfloat16", x="bfloat16"),
            inputs={"x": values},
            reference=identity,
        )
    )
    assert "got 3, expected 1.5" in outcome.text


def test_seed_decides_the_inputs(miscompiled):
    def error(seed):
        return miscompiled(
            elementwise("T.abs(x[v])"), "T.fabs(x[v])", "T.float32(1)", "--seed", seed
        ).result["error"]

    assert error(1) == error(1) != error(2)


@given(st.lists(st.floats(width=32), min_size=1, max_size=8), st.floats(0, 1e6))
def test_a_correctly_rounded_result_has_no_error(values, scale):
    want = np.array(values, "float32")
    with np.errstate(all="ignore"):
        assert not relative_errors(want.astype("float16"), want, scale, 0, 0).any()


def test_false_values_that_were_never_written(miscompiled):
    assert miscompiled(
        elementwise("v < 9", out="bool"),
        "y[v] = v < 9",
        "if v < 9:\n                y[v] = T.bool(True)",
    ).verdict == (1, "failed", "check")


def test_an_all_zero_output_is_compared_beside_another(miscompiled):
    kernel = kernels.prim_func(
        'x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32"), z: T.Buffer((8,), "float32")',
        "for i in range(8):\n    y[i] = x[i]\n    z[i] = T.float32(0)",
    )
    assert (
        "elements of z differ"
        in miscompiled(kernel, "T.float32(0.0)", "T.float32(7)").text
    )


def test_a_fault_that_stays_put_is_not_rounding(miscompiled):
    kernel = elementwise("T.floor(x[v] * T.float32(9))")
    assert miscompiled(
        kernel, "y[v] = ", 'y[v] = T.Cast("float32", v // 63 * 100) + '
    ).verdict == (1, "failed", "check")


def test_a_mismatch_stands_when_a_later_sample_is_killed(script, cpu, save):
    source = "import os\n\ndef wrong(x):\n    if len(x) > 1:\n        os.kill(os.getpid(), 9)\n    return x + 5\n"
    assert cpu(
        script(kernels.dynamic(), reference=f"{save(source, 'ref.py')}:wrong")
    ).verdict == (1, "failed", "check")


def test_a_reference_keeps_what_its_file_does_to_its_constants(script, cpu, save):
    source = "import numpy as np\nS = 16.0\nS /= 8\nW = np.zeros(2)\nfor i in [1]:\n    W[i] = S\nnp.no_such()\n\ndef f(x):\n    return x * W[1]\n"
    assert cpu(
        script(kernels.dynamic(), reference=f"{save(source, 'ref.py')}:f")
    ).checks == {"matched"}


def test_a_norm_that_drops_one_square(miscompiled):
    x, k = te.placeholder((1, 4096), "float16", "x"), te.reduce_axis((0, 4096), "k")
    total = te.compute(
        (1,),
        lambda i: te.sum(x[i, k].astype("float32") * x[i, k].astype("float32"), k),
        "total",
    )
    # A buffer that is named as the function that fills it, as in TVM's own rms_norm.
    factor = te.compute((1,), lambda i: te.rsqrt(total[i] + 1e-5), "rsqrt")
    y = te.compute(x.shape, lambda i, j: (x[i, j] * factor[i]).astype("float16"), "y")
    outcome = miscompiled(
        te.create_prim_func([x, y]), "k in T.grid(1, 4096)", "k in T.grid(1, 4095)"
    )
    assert outcome.verdict == (1, "failed", "check")


def test_a_mask_at_the_end_of_its_type_is_still_compared(miscompiled):
    mask = "T.float32(-340282346638528859811704183484516925440.0)"
    kernel = elementwise(f'T.Cast("float32", k[v]) * {mask}', k="bool", size=8)
    assert miscompiled(kernel, mask, "T.float32(-10000)").checks == {"mismatched"}
