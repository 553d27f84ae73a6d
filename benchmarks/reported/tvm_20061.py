"""Two means in a row, with an activation of the first, can't be built for CUDA."""

import tvm
from tvm import relax

builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType((6, 6), "float32"))
with builder.function("main", [x]):
    rows = builder.emit(relax.op.mean(relax.op.sigmoid(relax.op.rsqrt(x)), axis=[-1]))
    whole = builder.emit(relax.op.mean(rows, axis=[-1]))
    softplus = relax.op.log(relax.op.add(relax.const(1.0), relax.op.exp(rows)))
    mish = relax.op.multiply(rows, relax.op.tanh(softplus))
    result = builder.emit(relax.op.divide(mish, whole))
    builder.emit_func_output(result)
relax.build(builder.get(), tvm.target.Target("nvidia/geforce-rtx-3080-ti"))
