"""Two transposed tensors of unknown rank are joined, and a rewrite raises."""

from tvm import relax

builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType(dtype="float32"))
y = relax.Var("y", relax.TensorType(dtype="float32"))
with builder.function("main", [x, y]):
    with builder.dataflow():
        turned = [relax.op.permute_dims(each) for each in (x, y)]
        result = builder.emit_output(relax.op.concat(turned, axis=0))
    builder.emit_func_output(result)
relax.transform.ReorderPermuteDimsAfterConcat()(builder.get())
