"""A convolution of one channel with a 3 by 1 window can't be built for CUDA."""

import tvm
from tvm import relax

builder = relax.BlockBuilder()
image = relax.Var("image", relax.TensorType((2, 1, 4, 20), "float32"))
window = relax.Var("window", relax.TensorType((1, 1, 3, 1), "float32"))
with builder.function("main", [image, window]):
    result = builder.emit(relax.op.nn.conv2d(image, window))
    builder.emit_func_output(result)
relax.build(builder.get(), tvm.target.Target("nvidia/geforce-rtx-3080-ti"))
