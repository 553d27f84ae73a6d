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


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_type_of_a_sum_is_known(dtype):
    [case] = reproducer_of(kernels.matmul(2, 4, 8, dtype).script()).analysis.cases
    assert case.sums_in_half == (dtype == "float16")
