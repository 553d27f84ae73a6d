"""Each output has its own tolerance, and the further sizes meet every path of a tiling."""

import pytest

from .. import kernels
from ..support import reproducer_of

TWO_OUTPUTS = kernels.prim_func(
    ", ".join(
        f'{n}: T.Buffer((512,), "float{b}")'
        for n, b in zip("abrh", [32, 32, 32, 16], strict=True)
    ),
    """
    for i in range(512):
        r[i] = a[i] + b[i]
        h[i] = T.Cast("float16", a[i] * b[i])
    """,
)
PRODUCT = kernels.elementwise(
    'T.Cast("bfloat16", a[v] * b[v])',
    size=512,
    out="bfloat16",
    a="float32",
    b="float32",
)


def test_a_narrow_output_does_not_loosen_a_wide_one(miscompiled):
    rounded = 'T.Cast("float32", T.Cast("float16", a[i] + b[i]))'
    assert miscompiled(TWO_OUTPUTS, "a[i] + b[i]", rounded).checks == {"mismatched"}


def test_another_order_of_operands_matches(miscompiled):
    assert miscompiled(TWO_OUTPUTS, "a[i] * b[i]", "b[i] * a[i]").checks == {"matched"}


def test_a_last_rounding_must_be_to_the_nearest(miscompiled):
    bits = 'T.reinterpret("uint32", a[v] * b[v]) & T.uint32(0xFFFF0000)'
    truncated = f'T.reinterpret("float32", {bits})'
    assert miscompiled(PRODUCT, "a[v] * b[v]", truncated).checks == {"mismatched"}


@pytest.mark.parametrize("tile", [2, 4, 8, 16, 32])
def test_a_path_for_multiples_that_needs_twice_as_much(tile, miscompiled):
    short = f"T.Select(n % {tile} == 0, n // {2 * tile} * {2 * tile}, n)"
    outcome = miscompiled(
        kernels.dynamic(), "range(n)", f"range({short})", "--check-only"
    )
    assert "mismatched" in outcome.checks


def test_an_index_that_leaves_32_bits(miscompiled):
    kernel = kernels.dynamic("x[v * (n - 1) // n]")
    narrow = 'T.max(T.Cast("int64", T.Cast("int32", v) * T.Cast("int32", n - 1)), 0)'
    outcome = miscompiled(kernel, "v * (n - T.int64(1))", narrow, "--check-only")
    assert "mismatched" in outcome.checks


def test_no_large_size_loosens_a_sum():
    script = reproducer_of(kernels.dynamic("y[v] + x[v]").replace("y[v]", "y[0]"))
    assert max(sizes["n"] for sizes in script.analysis.extra_samples) < 100


def test_no_large_size_for_a_square_table_of_which_one_row_is_read():
    kernel = kernels.dynamic("x[0, v]", x="n, n")
    extra = reproducer_of(kernel).analysis.extra_samples
    assert max(sizes["n"] for sizes in extra) < 100


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_type_of_a_sum_is_known(dtype):
    [case] = reproducer_of(kernels.matmul(2, 4, 8, dtype).script()).analysis.cases
    assert case.sums_in_half == (dtype == "float16")


def with_table(expression):
    return kernels.dynamic(expression).replace(
        "b: T.handle", 'b: T.handle, t: T.Buffer((4096,), "float32")'
    )


RIGHT = {
    "a table that the large size would leave": with_table("x[v] + t[T.max(v - 1, 0)]"),
    "the same under a guard": with_table("T.if_then_else(v > 0, t[v - 1], x[v])"),
    "32-bit sizes": kernels.dynamic("T.Select(v * v < n, x[v], T.float32(0))").replace(
        "int64", "int32"
    ),
    "a constant that bfloat16 can't hold": kernels.elementwise(
        'T.Cast("float32", T.max(x[v], T.bfloat16(0.1)))', x="bfloat16"
    ),
    "a sum along a loop's start": kernels.prim_func(
        'x: T.Buffer((512,), "float16"), y: T.Buffer((512,), "float16")',
        "for i in range(512):\n    for j in range(i, 512):\n        y[j] = y[j] + x[i]",
    ),
    "a sum along a fused loop": kernels.prim_func(
        'x: T.Buffer((4096,), "float16"), y: T.Buffer((16,), "float16")',
        "for i in range(4096):\n    y[i // 256] = y[i // 256] + x[i]",
    ),
    "a test of what it overwrites": kernels.prim_func(
        'x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")',
        "for i in range(64):\n    if i > 0 and y[i] < T.float32(0):\n        y[i] = x[i - 1]",
    ),
    "a predicate of another loop": kernels.prim_func(
        "a: T.handle, b: T.handle",
        """
        n, m = T.int64(), T.int64()
        x, y = T.match_buffer(a, (n,)), T.match_buffer(b, (n, m))
        for outer, inner, j in T.grid((n + 31) // 32, 32, m):
            with T.sblock("y"):
                vi = T.axis.spatial(n, outer * 32 + inner)
                vj = T.axis.spatial(m, j)
                T.where(outer * 32 + inner < n)
                y[vi, vj] = x[vi] + x[vj]
        """,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_matches(name, script, cpu):
    assert cpu(script(RIGHT[name]), "--check-only").checks == {"matched"}


def test_a_cast_to_a_type_with_no_sign_and_no_zero_is_no_fault(script, cpu):
    cast = 'T.Cast("float8_e8m0fnu", x[v])'
    kernel = kernels.elementwise(cast, size=512, out="float8_e8m0fnu")
    assert cpu(script(kernel), "--check-only").code == 0


def test_a_cpu_may_not_flush_to_zero(miscompiled):
    flushed = "= T.Select(T.fabs(x[v]) < T.float32(1.1755e-38), T.float32(0), x[v])"
    assert miscompiled(kernels.elementwise("x[v]"), "= x[v]", flushed).checks == {
        "mismatched"
    }
