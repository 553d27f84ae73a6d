"""Properties of the samples, limits and input ranges that go into a script."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen import ReprogenError, grid_sampler, list_sampler, random_sampler
from reprogen.kernel.inputs.samplers import Sampling
from reprogen.kernel.inputs.sizes import fit, propose
from reprogen.model.analysis import Fill, Role
from reprogen.model.formulas import broken_limits, evaluate

from .. import kernels
from ..support import reproducer_of


def draw(sampler, count, variables):
    return Sampling(sampler, count).draw(variables)


@given(
    st.integers(1, 4),
    st.integers(-5, 5),
    st.integers(1, 8),
    st.integers(0, 1),
    st.integers(20, 300),
)
def test_index_range_is_exactly_the_valid_one(factor, offset, divisor, slope, extent):
    index = f"(k[v] * {factor} + v * {slope} + {offset}) // {divisor}"
    [case] = reproducer_of(
        kernels.elementwise(
            f"table[{index}]", size=4, table=("float32", extent), k="int32"
        )
    ).analysis.cases
    valid = [
        k
        for k in range(3000)
        if all(
            0 <= (k * factor + v * slope + offset) // divisor < extent for v in range(4)
        )
    ]
    assert not case.no_inputs
    assert case.fill[1] == Fill("k", Role.IN, (valid[0], valid[-1]))


@given(st.integers(1, 3), st.integers(0, 9), st.integers(40, 3000))
def test_limits_are_exactly_what_keeps_reads_in_bounds(stride, offset, extent):
    reproducer = reproducer_of(
        kernels.dynamic(f"x[v * {stride} + {offset}]", x=str(extent))
    )
    most = (extent - 1 - offset) // stride + 1
    limits = reproducer.analysis.limits
    assert not broken_limits(limits, {"n": most})
    assert broken_limits(limits, {"n": most + 1})
    assert len(reproducer.samples) > 1
    assert all(sample["n"] <= most for sample in reproducer.samples)


def test_no_size_or_divisor_is_zero():
    assert reproducer_of(kernels.dynamic("x[v]", y="n // 2")).samples[0] == {"n": 2}
    assert reproducer_of(kernels.dynamic('T.Cast("float32", v // (n // 16))')).samples[
        0
    ] == {"n": 16}


def test_scattered_indices_do_not_repeat():
    kernel = kernels.elementwise("x[v]", x="float32", k="int32").replace(
        "y[v]", "y[k[v]]"
    )
    assert reproducer_of(kernel).analysis.cases[0].fill[1] == Fill(
        "k", Role.DISTINCT, (0, 63)
    )


def test_a_lookup_moves_only_the_rows_that_it_reads():
    [case] = reproducer_of(
        kernels.elementwise("table[k[v]]", table=("float32", 10**6), k="int32")
    ).analysis.cases
    assert evaluate(case.bytes, {}) == 3 * 64 * 4


@given(st.integers(1, 5000), st.integers(0, 5000))
def test_samples_keep_declared_bounds(low, room):
    samples = fit(
        propose(["n", "m"]), (), [f"n >= {low}", f"n <= {low + room}"], ["m <= n"]
    )
    assert samples
    assert all(low <= s["n"] <= low + room and 1 <= s["m"] <= s["n"] for s in samples)


def test_samplers_ignore_the_order_of_variables():
    def counting(variables, index, count):
        return {name: place + index + 1 for place, name in enumerate(variables)}

    for sampler in (counting, random_sampler(3), grid_sampler()):
        draws = [
            draw(sampler, 4, dict.fromkeys(order, "int64"))
            for order in itertools.permutations("nmk")
        ]
        assert all(each == draws[0] for each in draws)


def test_built_in_samplers():
    n, both = {"n": "int64"}, {"m": "int64", "n": "int64"}
    assert [s["n"] for s in draw(grid_sampler(1, 16), 5, n)] == [1, 2, 4, 8, 16]
    assert {(s["m"], s["n"]) for s in draw(grid_sampler(2, 8), 9, both)} == set(
        itertools.product([2, 4, 8], repeat=2)
    )
    assert draw(list_sampler([{"n": 3}, {"n": 9}]), 2, n) == [{"n": 3}, {"n": 9}]
    assert (
        draw(random_sampler(1), 5, n)
        == draw(random_sampler(1), 5, n)
        != draw(random_sampler(2), 5, n)
    )
    with pytest.raises(ReprogenError, match="m=None"):
        draw(list_sampler([{"n": 3}]), 1, both)


def lookup(index, length):
    return kernels.elementwise(f"table[{index}]", table=("float32", length), k="int32")


def test_an_index_that_wraps_or_truncates_stays_inside():
    narrowed = lookup('T.Cast("int32", T.Cast("int8", k[v]))', 256)
    assert reproducer_of(narrowed).analysis.cases[0].fill[1].ends == (0, 127)
    truncated = lookup("T.truncmod(k[v] - 3, 5)", 5)
    assert reproducer_of(truncated).analysis.cases[0].fill[1].ends[0] >= 3


def counting(body):
    signature = 'c: T.Buffer((4,), "int32"), y: T.Buffer((4,), "int32")'
    return reproducer_of(kernels.prim_func(signature, body)).analysis.cases[0]


def test_a_while_loop_runs_any_number_of_times():
    case = counting("""
        j = T.alloc_buffer((1,), "int32")
        j[0] = 0
        while j[0] < c[0]:
            y[j[0]] = 1
            j[0] = j[0] + 1
        """)
    assert "random values of c could index out of range" in case.no_inputs


def test_inputs_keep_an_assertion_or_there_are_none():
    asserting = "for i in range(4):\n    assert {}, 'no'\n    y[i] = c[i]"
    case = counting(asserting.format("c[i] >= 0"))
    assert not case.no_inputs
    draws = [each.draws["c"] for each in case.rounds[1:]]
    assert min(min(getattr(d, "values", None) or [d.low]) for d in draws) >= 0
    assert "break an assertion" in counting(asserting.format("c[i] == 1000")).no_inputs


def test_an_assertion_on_a_size_is_a_limit():
    kernel = kernels.dynamic().replace(
        "    for i", "    assert n % 8 == 0, 'no'\n    for i"
    )
    assert all(sizes["n"] % 8 == 0 for sizes in reproducer_of(kernel).samples)


def test_what_is_not_understood_is_unknown():
    assert reproducer_of(lookup("T.clz(k[v])", 8)).analysis.cases[0].no_inputs
    case = counting("for i in range(4):\n    y[i] = 0\n    y[i] += c[i]")
    assert [each.name for each in case.rounds] == ["exact", "random"]


def test_chained_lets_do_not_multiply():
    """Substituted, these would make an expression of 3 ** 40 nodes."""
    lets = [
        f"t{n + 1}: T.float32 = t{n} * t{n} * T.float32(0.5) + t{n}" for n in range(40)
    ]
    lines = ["t0: T.float32 = x[v]", *lets, "y[v] = t40"]
    kernel = kernels.elementwise("0").replace("y[v] = 0", f"\n{' ' * 12}".join(lines))
    assert reproducer_of(kernel).analysis.numpy_kernel.count("\n") < 45
