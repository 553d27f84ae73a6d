"""Constants can't be folded after tensors are killed within a dataflow block."""

import numpy as np
import tvm
from tvm import relax

builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType((4,), "float32"))
with builder.function("main", [x]):
    with builder.dataflow():
        ones = relax.const(np.ones(4, "float32"))
        twos = builder.emit(relax.op.add(ones, ones))
        scaled = builder.emit(relax.op.multiply(x, twos))
        result = builder.emit_output(relax.op.nn.relu(scaled))
    builder.emit_func_output(result)
passes = [relax.transform.KillAfterLastUse(), relax.transform.FoldConstant()]
tvm.compile(tvm.transform.Sequential(passes)(builder.get()), "llvm")
