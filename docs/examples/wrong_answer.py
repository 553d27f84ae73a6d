"""A log, a minimum and a tanh. TVM's answer has no NaN where ONNX Runtime's has one."""

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 18]>
    squash (float[4] x, float[4] cap) => (float[4] y) {
        logs = Log(x)
        capped = Min(logs, cap)
        y = Tanh(capped)
    }
""")
feeds = {"x": np.float32([1, 2, -3, 4]), "cap": np.float32([1, 1, 1, 1])}
[right] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
machine = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())
got = machine["main"](*map(tvm.runtime.tensor, feeds.values())).numpy()
assert np.allclose(got, right, equal_nan=True), f"{got} is not {right}"
