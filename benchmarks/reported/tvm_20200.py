"""A lowered module goes through one of its passes again, and the compiled VM refuses it."""

import tvm
from tvm import relax

builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType((3, 4), "float32"))
with builder.function("main", [x]):
    with builder.dataflow():
        doubled = relax.op.add(x, x)
        result = builder.emit_output(relax.op.nn.relu(doubled))
    builder.emit_func_output(result)
with (target := tvm.target.Target("llvm")):
    lowered = relax.get_default_pipeline(target)(builder.get())
again = relax.transform.KillAfterLastUse()(lowered)
relax.build(again, target, relax_pipeline=None, exec_mode="compiled")
