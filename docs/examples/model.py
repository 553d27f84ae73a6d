"""A softmax, then a weighted mean of its rows."""

from tvm import relax, te


def pool(x, gain):
    k = te.reduce_axis((0, x.shape[0]), "k")
    sums = te.compute(gain.shape, lambda j: te.sum(x[k, j] * gain[j], k), "sums")
    mean = te.compute(gain.shape, lambda j: sums[j] / 96, "mean")
    return te.compute(gain.shape, lambda j: te.tanh(mean[j]), "pooled")


builder = relax.BlockBuilder()
x = relax.Var("x", relax.TensorType((96, 256), "float32"))
gain = relax.Var("gain", relax.TensorType((256,), "float32"))
with builder.function("main", [x, gain]):
    weights = builder.emit(relax.op.nn.softmax(x))
    builder.emit_func_output(builder.emit_te(pool, weights, gain))
model = builder.get()
