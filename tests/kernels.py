"""Small kernels and models for tests. They parse under every supported TVM unless noted."""

import textwrap

import tvm
from tvm import te, topi


def prim_func(signature, body, name="kernel"):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"@T.prim_func(s_tir=True)\ndef {name}({signature}):\n{body}\n"


def elementwise(expression, name="kernel", size=64, out="float32", **inputs):
    """`y[v] = expression`, over inputs given as name=dtype or name=(dtype, size)."""
    typed = {
        k: v if isinstance(v, tuple) else (v, size)
        for k, v in (inputs or {"x": "float32"}).items()
    }
    params = [
        f'{k}: T.Buffer(({n},), "{dtype}")'
        for k, (dtype, n) in (typed | {"y": (out, size)}).items()
    ]
    body = f"""
        for i in range({size}):
            with T.sblock("y"):
                v = T.axis.spatial({size}, i)
                y[v] = {expression}
    """
    return prim_func(", ".join(params), body, name)


def dynamic(expression="x[v] * T.float32(2)", name="kernel", x="n", y="n"):
    body = f"""
        n = T.int64()
        x = T.match_buffer(a, ({x},), "float32")
        y = T.match_buffer(b, ({y},), "float32")
        for i in range({y}):
            with T.sblock("y"):
                v = T.axis.spatial({y}, i)
                y[v] = {expression}
    """
    return prim_func("a: T.handle, b: T.handle", body, name)


def thread_bound(threads=32, blocks=2, store="y[v] = x[v] + x[v]"):
    body = f"""
        T.func_attr({{"tirx.is_scheduled": True}})
        for b in T.thread_binding({blocks}, thread="blockIdx.x"):
            for t in T.thread_binding({threads}, thread="threadIdx.x"):
                with T.sblock("y"):
                    v = T.axis.spatial({blocks * threads}, b * {threads} + t)
                    {store}
    """
    buffer = f'T.Buffer(({blocks * threads},), "float32")'
    return prim_func(f"x: {buffer}, y: {buffer}", body)


def matmul(rows, columns, depth, dtype="float16"):
    rows = te.var("n", "int64") if rows is None else rows
    sizes = [
        tvm.tirx.IntImm("int64", s) if isinstance(s, int) else s
        for s in (1, rows, columns, depth)
    ]
    one, rows, columns, depth = sizes
    x, w = te.placeholder((one, rows, depth), dtype, "x"), te.placeholder(
        (columns, depth), dtype, "w"
    )
    k = te.reduce_axis((0, depth), "k")
    y = te.compute(
        (one, rows, columns), lambda b, i, j: te.sum(x[b, i, k] * w[j, k], k), "y"
    )
    return te.create_prim_func([x, w, y])


def row_sum(term, columns):
    x = te.placeholder((8, columns), "float32", "x")
    return te.create_prim_func([x, topi.sum(term(x), 1)])


def softmax(rows, columns, dtype="float16"):
    x = te.placeholder((rows, columns), dtype, "x")
    return te.create_prim_func([x, topi.nn.softmax(x, -1)])


def softmax_of(logit, columns, dtype):
    """`logit` gets an element of each of two inputs."""
    x, z = (te.placeholder((8, columns), dtype, name) for name in "xz")
    logits = te.compute(x.shape, lambda i, j: logit(x[i, j], z[i, j]), "logits")
    return te.create_prim_func([x, z, topi.nn.softmax(logits, -1)])


def module(*members):
    return "@I.ir_module\nclass Module:\n" + "\n".join(
        textwrap.indent(textwrap.dedent(m), "    ") for m in members
    )


def calling(*names, size=64):
    """A Relax main that calls the kernels one after another. TVM 0.26 or later."""
    tensor = f'R.Tensor(({size},), "float32")'
    steps = [
        f"    x{i + 1} = R.call_tir(Module.{name}, (x{i},), out_ty={tensor})\n"
        for i, name in enumerate(names)
    ]
    return f"@R.function\ndef main(x0: {tensor}):\n{''.join(steps)}    return x{len(names)}\n"


def chain(**expressions):
    """A model whose main calls an elementwise kernel for each keyword."""
    return module(
        *(elementwise(e, name) for name, e in expressions.items()),
        calling(*expressions),
    )


ENDLESS = prim_func(
    'y: T.Buffer((1,), "float32")',
    """
    y[0] = T.float32(0)
    for i in range(T.int64(1 << 50)):
        y[0] = T.cos(y[0])
    """,
)
CRASHING = elementwise("x[T.Cast('int64', v) * T.int64(1 << 40)]")
