"""Intervals, linear forms, bounds and tolerances, against trying every value."""

import itertools
import math
import operator
import types

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reprogen.kernel.analysis.bounds import extreme, found_outside, proved_inside
from reprogen.kernel.analysis.flow import flow_of
from reprogen.kernel.analysis.intervals import IntervalRun
from reprogen.kernel.analysis.values import Value
from reprogen.kernel.ir.formulas import read_formula
from reprogen.kernel.ir.linear import linear
from reprogen.kernel.ir.reader import read_kernel
from reprogen.model.formulas import evaluate
from reprogen.model.reproducer import Arg, Case

from .. import kernels
from ..support import reproducer_of

ROWS, COLUMNS, LENGTH = 5, 7, 24
T = types.SimpleNamespace(
    min=min,
    max=max,
    abs=abs,
    exp=math.exp,
    tanh=math.tanh,
    float32=float,
    if_then_else=lambda test, a, b: a if test else b,
)
LEAVES = st.sampled_from(["i", "j"]) | st.integers(0, 9).map(str)


def filling(patterns, *parts):
    return st.builds(str.format, st.sampled_from(patterns), *parts)


def affine(inner):
    sums = filling(["({} + {})", "({} - {})"], inner, inner)
    return sums | filling(["({} * {})"], inner, st.integers(-3, 3))


def any_index(inner):
    tests = filling(["{} < {}", "{} >= {}", "{} == {}", "{} != {}"], inner, inner)
    tests |= filling(["{} and {}", "{} or {}", "not ({})"], tests, tests)
    return st.one_of(
        affine(inner),
        filling(["({} * {})", "T.min({}, {})", "T.max({}, {})"], inner, inner),
        filling(["({} // {})", "({} % {})"], inner, st.integers(1, 8)),
        filling(["T.if_then_else({}, {}, {})"], tests, inner, inner),
    )


def any_float(inner):
    patterns = ["({} + {})", "({} - {})", "({} * {})", "T.max({}, {})", "T.abs({})"]
    return filling([*patterns, "T.tanh({})", "T.exp(T.tanh({}))"], inner, inner)


INDICES = st.recursive(LEAVES, any_index, max_leaves=6)
FLOATS = st.recursive(
    st.sampled_from(["x[0]", "x[1]", "T.float32(0.5)"]), any_float, max_leaves=6
)


def flow_storing(value):
    buffer = f'T.Buffer(({LENGTH},), "float32")'
    body = f"for i, j in T.grid({ROWS}, {COLUMNS}):\n    y[0] = {value}"
    function = read_kernel(kernels.prim_func(f"x: {buffer}, y: {buffer}", body))
    return flow_of(function, Case((Arg("float32", (LENGTH,)),) * 2, 1))


def every_value(index):
    places = itertools.product(range(ROWS), range(COLUMNS))
    return [eval(index, {"T": T, "i": i, "j": j}) for i, j in places]


@settings(max_examples=300)
@given(INDICES)
def test_an_index_lies_in_its_interval(index):
    flow, values = flow_storing(f"x[{index}]"), every_value(index)
    run, access = IntervalRun(flow, {}, {}), flow.accesses[0]
    interval = run.value(access.index)
    assert interval.low <= min(values)
    assert max(values) <= interval.high
    inside = all(0 <= value < LENGTH for value in values)
    assert inside or not proved_inside(run, access)
    assert found_outside(run, access) == (not inside)


@given(FLOATS, st.lists(st.floats(-2, 3), min_size=2, max_size=2))
def test_a_float_lies_in_its_interval(value, x):
    run = IntervalRun(
        flow_storing(value), {}, {"x": Value(-2, 3, True, frozenset("x"))}
    )
    assert run.held["y"].low <= eval(value, {"T": T, "x": x}) <= run.held["y"].high


@given(st.recursive(LEAVES, affine, max_leaves=6))
def test_the_extremes_of_a_linear_index_are_exact(index):
    flow, values = flow_storing(f"x[{index}]"), every_value(index)
    form = linear(flow.accesses[0].index)
    ends = [extreme(form, flow, highest).constant for highest in (False, True)]
    assert ends == [min(values), max(values)]


@given(st.recursive(LEAVES, any_index, max_leaves=5), st.integers(1, 9))
def test_a_linear_form_has_its_expressions_value(index, i):
    form, sizes = linear(read_formula(index)), {"i": i, "j": 4}
    assume(form.is_formula)
    assert evaluate(str(form), sizes) == eval(index, {"T": T} | sizes)


def test_the_tolerance_follows_the_type_and_the_length_of_a_sum():
    def rtol(depth, dtype):
        kernel = kernels.matmul(1, 4, depth, dtype).script()
        return (
            reproducer_of(kernel.replace("def main", "def kernel"))
            .analysis.cases[0]
            .rounds[1]
            .rtols["y"]
        )

    assert rtol(64, "float32") < rtol(4096, "float32") < 1e-4
    assert 1e-3 < rtol(64, "float16") < rtol(4096, "float16")
    copy = reproducer_of(kernels.elementwise("x[v]"))
    assert copy.analysis.cases[0].rounds[1].rtols == {"y": 0}


def wrap(dtype, value):
    count = 2 ** int(dtype.lstrip("uint"))
    least = 0 if dtype.startswith("u") else -count // 2
    return (value - least) % count + least


def truncmod(a, b):
    return abs(a) % abs(b) * (1 if a >= 0 else -1)


C_LIKE = types.SimpleNamespace(
    **vars(T),
    Cast=wrap,
    truncmod=truncmod,
    truncdiv=lambda a, b: (a - truncmod(a, b)) // b,
    shift_right=operator.rshift,
    bitwise_and=operator.and_,
    bitwise_or=operator.or_,
    bitwise_xor=operator.xor,
)


def any_integer(inner):
    divisors = st.integers(-9, 9).filter(bool)
    divisions = ["T.truncmod({}, {})", "T.truncdiv({}, {})", "({} // {})", "({} % {})"]
    bits = [f"T.bitwise_{name}({{}}, {{}})" for name in ("and", "or", "xor")]
    narrow = st.sampled_from(["int8", "uint8"])
    return st.one_of(
        any_index(inner),
        filling(divisions, inner, divisors),
        filling(bits, inner, inner),
        filling(["T.shift_right({}, {})"], inner, st.integers(0, 4)),
        filling(['T.Cast("int32", T.Cast("{}", {} * 37))'], narrow, inner),
    )


@settings(max_examples=400)
@given(
    st.recursive(
        st.sampled_from(["k[0]", "(k[0] - 3)"]) | LEAVES, any_integer, max_leaves=5
    ),
    st.integers(-40, 40),
    st.integers(0, 12),
)
def test_a_concrete_integer_lies_in_its_interval(expression, low, width):
    kernel = kernels.prim_func(
        'k: T.Buffer((1,), "int32"), y: T.Buffer((1,), "int32")',
        f"for i, j in T.grid({ROWS}, {COLUMNS}):\n    y[0] = {expression}",
    )
    flow = flow_of(read_kernel(kernel), Case((Arg("int32", (1,)),) * 2, 1))
    given_k = Value(low, low + width, sources=frozenset("k"), dtype="int32")
    interval = IntervalRun(flow, {}, {"k": given_k}).held["y"]
    for i, j, k in itertools.product(
        range(ROWS), range(COLUMNS), range(low, low + width + 1)
    ):
        value = eval(expression, {"T": C_LIKE, "i": i, "j": j, "k": [k]})
        assert interval.low <= wrap("int32", value) <= interval.high
