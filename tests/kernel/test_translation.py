"""A kernel's NumPy form gives what TVM gives, and stays vectorised."""

import tracemalloc

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, topi

from reprogen.engine.rules import parse_kernel
from reprogen.frontend.extract.printing import Printer
from reprogen.kernel.ir.expr import constant, substituted
from reprogen.kernel.ir.reader import read_kernel
from reprogen.kernel.numpy_form.lowering import UntranslatableError
from reprogen.kernel.numpy_form.translating import translate

from .. import kernels
from ..kernels import elementwise, prim_func


def numpy_form(kernel):
    scope = {"np": np}
    exec(translate(read_kernel(kernel), "float64").source, scope)
    return scope["reference"]


def arguments(kernel):
    """Floats in (-4, 4) and integers in [0, 4), so that those can be indices."""
    rng, values = np.random.default_rng(0), []
    for param in read_kernel(kernel).parameters:
        shape = [substituted(dim, lambda _: constant(5)).value for dim in param.shape]
        if "float" in param.dtype:
            values.append(np.array(rng.uniform(-4, 4, shape), param.dtype))
        else:
            values.append(np.array(rng.integers(0, 4, shape), param.dtype))
    return values


def assert_agrees(kernel, built_from=None):
    values = arguments(kernel)
    tensors = [tvm.runtime.tensor(value) for value in values]
    tvm.tirx.build(parse_kernel(built_from or kernel), target="llvm")["main"](*tensors)
    wide = [v.astype("float64" if v.dtype.kind == "f" else v.dtype) for v in values]
    with np.errstate(all="ignore"):
        numpy_form(kernel)(*wide)
    for tensor, want in zip(tensors, wide, strict=True):
        source = translate(read_kernel(kernel), "float64").source
        np.testing.assert_allclose(tensor.numpy(), want, 1e-4, 1e-4, err_msg=source)


def printed(*tensors):
    return Printer(tvm.IRModule({"k": te.create_prim_func(tensors)})).kernel("k")


def of_topi(function, *shapes, dtype="float32"):
    inputs = [te.placeholder(shape, dtype, f"x{n}") for n, shape in enumerate(shapes)]
    return printed(*inputs, function(*inputs))


def small(body, **more):
    buffers = {"x": ((4, 6), "float32"), "y": ((4, 6), "float32")} | more
    listed = (f'{n}: T.Buffer({s}, "{t}")' for n, (s, t) in buffers.items())
    return prim_func(", ".join(listed), body)


K = ((4,), "int32")
VECTORISED = {
    "matmul": lambda: of_topi(topi.matmul, (3, 7), (7, 5)),
    "integer matmul": lambda: of_topi(topi.matmul, (3, 7), (7, 5), dtype="int8"),
    "softmax": lambda: of_topi(lambda x: topi.nn.softmax(x, 1), (2, 7, 3)),
    "padding": lambda: of_topi(lambda x: topi.nn.pad(x, [1, 2], [0, 3], 9), (3, 4)),
    "concatenate": lambda: of_topi(lambda *x: topi.concatenate(x, 1), (2, 3), (2, 4)),
    "flip": lambda: of_topi(lambda x: topi.flip(x, 1), (2, 5)),
    "reshape": lambda: of_topi(lambda x: topi.reshape(x, (4, 3, 2)), (2, 12)),
    "product": lambda: of_topi(lambda x: topi.prod(x, (0, 2)), (2, 3, 2)),
    "sum of all": lambda: of_topi(topi.sum, (2, 3)),
    "dynamic": lambda: kernels.dynamic('x[n - 1 - v] * T.Cast("float32", n)'),
    "gather": lambda: elementwise("t[k[v] + 1]", t=("float32", 5), k="int32"),
    "4-bit": lambda: elementwise(
        'T.Cast("float32", (q[v // 8] * T.uint32(2654435761)) >> T.Cast("uint32", v % 8 * 4) & T.uint32(15))',
        q=("uint32", 8),
    ),
    "bits of a float": lambda: elementwise(
        'T.reinterpret("float32", T.reinterpret("uint32", x[v]) & T.uint32(0xFFFF0000))'
    ),
    "ties": lambda: elementwise(
        'T.round(T.Cast("float32", v - 9) / T.float32(2)) + T.nearbyint(T.Cast("float32", v) / T.float32(2))'
    ),
    "truncation": lambda: elementwise(
        "T.truncdiv(k[v] - 7, 3) * 100 + T.truncmod(k[v] - 7, 3) * 10 + (k[v] - 7) % 3",
        out="int32",
        k="int32",
    ),
    "wrapping cast": lambda: elementwise(
        'T.Cast("int32", T.Cast("int8", k[v] * 100))', out="int32", k="int32"
    ),
    "popcount": lambda: elementwise("T.popcount(k[v])", out="uint32", k="uint32"),
    "erf": lambda: elementwise("T.erf(x[v])"),
    "in place": lambda: small(
        "for i, j in T.grid(4, 6):\n    x[i, j] = x[i, j] * y[i, j]"
    ),
    "a let that is overwritten": lambda: small("""
        for i, j in T.grid(4, 6):
            old: T.float64 = T.Cast("float64", x[i, j])
            x[i, j] = y[i, j]
            y[i, j] = T.Cast("float32", old)
        """),
    "a test that is overwritten": lambda: small("""
        for i, j in T.grid(4, 6):
            if x[i, j] > T.float32(0):
                x[i, j] = T.float32(-1)
                y[i, j] = T.float32(5)
        """),
    "guarded store": lambda: small("""
        for i, j in T.grid(4, 9):
            if j >= 3:
                y[i, j - 3] = x[i, j - 3] + T.float32(1)
        """),
    "split reduction with a tail": lambda: small("""
        for k0, i, k1 in T.grid(2, 4, 4):
            with T.sblock("y"):
                vi = T.axis.spatial(4, i)
                vk = T.axis.reduce(6, k0 * 4 + k1)
                T.where(k0 * 4 + k1 < 6)
                with T.init():
                    y[vi, 0] = T.float32(1)
                y[vi, 0] = y[vi, 0] + x[vi, vk]
        """),
    "own buffers": lambda: small("""
        for i in range(4):
            with T.sblock("row"):
                total = T.sblock_alloc_buffer((1,))
                total[0] = T.float32(0)
                for j in range(6):
                    total[0] = total[0] + x[i, j]
                for j in range(6):
                    y[i, j] = x[i, j] - total[0]
        """),
    "part of a buffer": lambda: small("""
        for i in range(4):
            with T.sblock("row"):
                vi = T.axis.spatial(4, i)
                part = T.match_buffer(x[vi, 2:5], (3,), offset_factor=1)
                for j in range(3):
                    y[vi, j] = part[j]
        """),
    "helpers": lambda: kernels.module(
        """
        @T.prim_func(private=True, s_tir=True)
        def bend(src: T.handle("float32", "global"), dst: T.handle("float32", "global")):
            a = T.decl_buffer((24,), data=src)
            b = T.decl_buffer((24,), data=dst)
            for i in range(24):
                b[i] = a[23 - i] * a[i]
        """,
        small("Module.bend(x.data, y.data)").replace("(s_tir", "(private=True, s_tir"),
    ),
}
WITH_LOOPS = {
    "convolution": lambda: of_topi(
        lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 1, 1), (1, 3, 7, 7), (4, 3, 3, 3)
    ),
    "argmax": lambda: of_topi(lambda x: topi.argmax(x, 1), (3, 9), dtype="int32"),
    "running sum": lambda: small(
        "for i, j in T.grid(4, 5):\n    y[i, j + 1] = y[i, j] + x[i, j]"
    ),
    "shift in place": lambda: small(
        "for i, j in T.grid(3, 6):\n    x[i + 1, j] = x[i, j]"
    ),
    "scatter that adds": lambda: small(
        "for i, j in T.grid(4, 6):\n    y[k[i], j] = y[k[i], j] + x[i, j]", k=K
    ),
    "ragged": lambda: small(
        "for i in range(4):\n    for j in range(k[i]):\n        y[i, 0] = y[i, 0] + x[i, j]",
        k=K,
    ),
    "while": lambda: small(
        """
        j = T.alloc_buffer((1,), "int32")
        for i in range(4):
            j[0] = 0
            while j[0] < k[i]:
                y[i, j[0]] = x[i, j[0]]
                j[0] = j[0] + 1
        """,
        k=K,
    ),
}


@pytest.mark.parametrize("name", VECTORISED | WITH_LOOPS)
def test_it_agrees_with_tvm(name):
    kernel = (VECTORISED | WITH_LOOPS)[name]()
    assert_agrees(kernel)
    has_loop = " in range(" in translate(read_kernel(kernel), "float64").source
    assert has_loop == (name in WITH_LOOPS)


def test_threads_that_keep_to_themselves_are_loops():
    kernel = kernels.thread_bound()
    plain = kernel.replace("T.thread_binding(", "T.serial(")
    for thread in ("blockIdx.x", "threadIdx.x"):
        plain = plain.replace(f', thread="{thread}"', "")
    assert_agrees(kernel, built_from=plain)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ('s = T.alloc_buffer((4,), scope="shared")', "memory that threads share"),
        ('T.tvm_storage_sync("shared")', "T.tvm_storage_sync"),
        ('y[0, 0] = T.call_extern("float32", "f", x[0, 0])', "T.call_extern"),
        ("y[0, 0:4] = x[0, 0:4]", "a vector"),
    ],
)
def test_what_has_no_numpy_form_is_named(statement, reason):
    with pytest.raises(UntranslatableError, match=reason):
        translate(read_kernel(small(statement)), "float64")


def test_a_constant_has_the_value_of_its_own_type():
    x, y = np.array([np.float32(0.1)], "float64"), np.zeros(1, bool)
    numpy_form(elementwise("x[v] == T.float32(0.1)", size=1, out="bool"))(x, y)
    assert y.all()


def test_names_of_the_kernel_hide_none_of_numpy():
    assert_agrees(
        elementwise("T.abs(np[v]) + float32[v]", np="float32", float32="float32")
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: of_topi(
            lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 3, 1),
            (1, 8, 64, 64),
            (8, 8, 7, 7),
        ),
        lambda: small(
            "for i, j, k in T.grid(128, 128, 256):\n"
            "    y[i, j] = y[i, j] + T.abs(x[i, k] - x[j, k])",
            x=((128, 256), "float32"),
            y=((128, 128), "float32"),
        ),
    ],
    ids=["convolution", "distances"],
)
def test_no_array_is_as_large_as_the_loop_nest(make):
    kernel = make()
    values, function = [v.astype("float64") for v in arguments(kernel)], numpy_form(
        kernel
    )
    tracemalloc.start()
    function(*values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * sum(value.nbytes for value in values)


def fill(patterns, *parts):
    return st.builds(str.format, st.sampled_from(patterns), *parts)


INDICES = st.sampled_from(
    [
        "i",
        "j",
        "k",
        "i",
        "j",
        "0",
        "3 - i",
        "(i + j) % 4",
        "(j + k) // 2",
        "p[i]",
        "p[k]",
    ]
)
LOADS = fill(["x[{}, {}]", "x[{}, {}]", "y[{}, {}]", "z[{}, {}]"], INDICES, INDICES)
TESTS = fill(["{} < {}", "{} == {}", "{} >= {}"], INDICES, INDICES).filter(
    lambda test: any(c.isalpha() for c in test)
)
VALUES = st.recursive(
    LOADS | fill(['T.Cast("float32", {})'], INDICES),
    lambda inner: fill(["({} + {})", "({} - {})", "T.max({}, {})"], inner, inner)
    | fill(["T.sin({}) * {}"], inner, inner)
    | fill(["T.if_then_else({}, {}, {})"], TESTS, inner, inner),
    max_leaves=3,
)
STORES = fill(
    [
        "{0}[{1}, {2}] = {3}",
        "{0}[{1}, {2}] = {0}[{1}, {2}] + T.sin({3})",
        "{0}[{1}, {2}] = T.max({0}[{1}, {2}], {3})",
    ],
    st.sampled_from("yz"),
    INDICES,
    INDICES,
    VALUES,
)
STATEMENTS = STORES | fill(["if {}:\n        {}"], TESTS, STORES)


@settings(max_examples=100)
@given(st.permutations("ijk"), st.lists(STATEMENTS, min_size=1, max_size=2))
def test_random_loop_nests_agree_with_tvm(order, statements):
    body = f"for {', '.join(order)} in T.grid(4, 4, 4):\n    " + "\n    ".join(
        statements
    )
    square = (4, 4), "float64"
    kernel = small(
        body.replace("float32", "float64"), x=square, y=square, z=square, p=K
    )
    assert_agrees(kernel)
