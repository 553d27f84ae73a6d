"""An ONNX model that reshapes a constant, with 0 for a size to keep, can't be imported."""

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
g (float[2,3] x) => (float[2,3] y)
<float[2,3] table = {1, 2, 3, 4, 5, 6}, int64[2] shape = {0, 3}>
{
    same = Reshape(table, shape)
    y = Add(x, same)
}""")
rng = np.random.default_rng(0)
named = {"x": rng.random((2, 3), "float32")}
[want] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, named)

module, inputs = from_onnx(model), named.values()
built = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = built["main"](*map(tvm.runtime.tensor, inputs)).numpy()
np.testing.assert_allclose(got, want, rtol=1e-4)
