"""Small Relax modules, ONNX models and faulty passes."""

import numpy as np
import tvm
from onnx import TensorProto, helper, numpy_helper, parser
from tvm import relax

SECRET = np.float32(1234.5678)
"""A value of the user's, to look for in files."""


def relax_module(function, shape=(6, 8), dtype="float32", count=1):
    shape = [tvm.tirx.Var(n, "int64") if isinstance(n, str) else n for n in shape]
    params = [relax.Var(f"x{n}", relax.TensorType(shape, dtype)) for n in range(count)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(function(*params))
        builder.emit_func_output(result)
    return builder.get()


def layers(x, count=3):
    rng = np.random.default_rng(0)
    for _ in range(count):
        weight = relax.const(rng.normal(size=(8, 8)) / 3, "float32")
        x = relax.op.sigmoid(relax.op.matmul(x, weight))
    return x


def values(shape=(6, 8), dtype="float32"):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def run(module, *inputs, **options):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm", **options), tvm.cpu())
    return machine["main"](*map(tvm.runtime.tensor, inputs)).numpy()


def onnx_model(nodes, inputs, **weights):
    """`inputs` has the shapes of float tensors. The output is called y."""
    typed = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in inputs.items()
    ]
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    made = [
        helper.make_node(op, given, [out], name=f"layer/{out}")
        for op, given, out in nodes
    ]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
    graph = helper.make_graph(made, "model", typed, [result], stored)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    )


def parsed(graph, opset=18):
    """An ONNX model, from its graph in ONNX's own syntax."""
    head = f'<ir_version: 9, opset_import: ["": {opset}, "my.ops": 1, "ai.onnx.ml": 3]>'
    return parser.parse_model(f"{head}\nmodel {graph}")


def onnx_layers(middle="Max"):
    """TVM's Min loses a NaN in its first operand, and log makes one."""
    nodes = [
        ("MatMul", ["x", "w"], "product"),
        ("Log" if middle == "Min" else "Abs", ["product"], "curved"),
        (middle, ["curved", "x"], "chosen"),
        ("Tanh", ["chosen"], "y"),
    ]
    return onnx_model(nodes, {"x": [6, 8]}, w=values((8, 8)))


def replacing(module, old, new):
    """With one Relax operator for another."""

    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_old = getattr(call.op, "name", "") == f"relax.{old}"
            return getattr(relax.op, new)(*call.args) if is_old else call

    changed = module.clone()
    changed["main"] = Replacer(module).visit_expr(module["main"])
    return changed
