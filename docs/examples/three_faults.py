"""Imports an ONNX model with three problems. TVM's own error names one of them."""

import onnx
from tvm.relax.frontend.onnx import from_onnx

model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
gate (float[n, 2, 2] x) => (float[n] y) <int64 zero = {0}, int64 one = {1}> {
    volume = Det(x)
    level = Log(volume)
    capped = Min(level, volume)
    dims = Shape(x)
    batch = Gather(dims, zero)
    several = Greater(batch, one)
    y = Where(several, capped, volume)
}""")
from_onnx(model)
