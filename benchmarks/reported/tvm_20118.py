"""A 2 by 2 matrix times a vector, written as a product and a sum, can't be built for CUDA."""

import tvm
from tvm import relax

builder = relax.BlockBuilder()
matrix = relax.Var("matrix", relax.TensorType((2, 2), "float32"))
vector = relax.Var("vector", relax.TensorType((2,), "float32"))
with builder.function("main", [matrix, vector]):
    with builder.dataflow():
        products = relax.op.multiply(matrix, vector)
        result = builder.emit_output(relax.op.sum(products, axis=[1]))
    builder.emit_func_output(result)
relax.build(builder.get(), tvm.target.Target("nvidia/geforce-rtx-3080-ti"))
