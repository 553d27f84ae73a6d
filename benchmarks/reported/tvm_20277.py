"""A product is wrong once reordered, if a permutation within it changes nothing."""

import numpy as np
import tvm
from tvm import relax

builder = relax.BlockBuilder()
a = relax.Var("a", relax.TensorType((1, 2), "int32"))
b = relax.Var("b", relax.TensorType((2, 2), "int32"))
c = relax.Var("c", relax.TensorType((2, 2), "int32"))
with builder.function("main", [a, b, c]):
    with builder.dataflow():
        same = relax.op.permute_dims(relax.op.matmul(b, c), [0, 1])
        result = builder.emit_output(relax.op.matmul(a, same))
    builder.emit_func_output(result)
module = relax.transform.AdjustMatmulOrder()(builder.get())

rng = np.random.default_rng(0)
inputs = [rng.integers(-9, 9, shape, "int32") for shape in [(1, 2), (2, 2), (2, 2)]]
built = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = built["main"](*map(tvm.runtime.tensor, inputs)).numpy()
np.testing.assert_array_equal(got, inputs[0] @ (inputs[1] @ inputs[2]))
