"""A reordered product of float16 matrices loses its float32 result."""

import numpy as np
import tvm
from tvm import relax

builder = relax.BlockBuilder()
a = relax.Var("a", relax.TensorType((12, 2), "float16"))
b = relax.Var("b", relax.TensorType((2, 24), "float16"))
c = relax.Var("c", relax.TensorType((24, 2), "float16"))
with builder.function("main", [a, b, c]):
    with builder.dataflow():
        inner = relax.op.matmul(a, b)
        result = builder.emit_output(relax.op.matmul(inner, c, out_dtype="float32"))
    builder.emit_func_output(result)
module = relax.transform.AdjustMatmulOrder()(builder.get())

rng = np.random.default_rng(0)
shapes = (12, 2), (2, 24), (24, 2)
inputs = [rng.normal(size=shape).astype("float16") for shape in shapes]
built = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = built["main"](*map(tvm.runtime.tensor, inputs)).numpy()
assert got.dtype == "float32", got.dtype
