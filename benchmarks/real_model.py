"""A user's program: a trained model through TVM, checked against its framework.

python benchmarks/real_model.py minilm|resnet [none|pass|schedule]

The weights come from Hugging Face: Xenova/all-MiniLM-L6-v2 and timm/resnet18.a1_in1k.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tvm
from huggingface_hub import hf_hub_download
from tvm import relax

Loaded = tuple[Any, list[Any], Any]
"""The module, its inputs, and the right output."""


def minilm() -> Loaded:
    import onnx
    import onnxruntime
    from tvm.relax.frontend.onnx import from_onnx

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 64))
    feeds = {
        "input_ids": tokens,
        "attention_mask": (np.arange(64) < 50).astype("int64")[None],
        "token_type_ids": 0 * tokens,
    }
    [right] = onnxruntime.InferenceSession(path).run(None, feeds)
    module = from_onnx(onnx.load(path), {name: [1, 64] for name in feeds})
    return module, list(feeds.values()), right


def resnet() -> Loaded:
    import torch
    from safetensors.torch import load_file
    from torch import nn
    from tvm.relax.frontend.torch import from_exported_program

    def conv(before: int, after: int, size: int, stride: int) -> Any:
        return nn.Conv2d(before, after, size, stride, size // 2, bias=False)

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self, before: int, after: int) -> None:
            super().__init__()
            stride = after // before
            self.conv1, self.bn1 = conv(before, after, 3, stride), nn.BatchNorm2d(after)
            self.conv2, self.bn2 = conv(after, after, 3, 1), nn.BatchNorm2d(after)
            narrower = [conv(before, after, 1, stride), nn.BatchNorm2d(after)]
            self.downsample = nn.Sequential(*narrower if stride > 1 else [])

        def forward(self, x: Any) -> Any:
            inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (inner + self.downsample(x)).relu()

    model = nn.Sequential()
    model.conv1, model.bn1 = conv(3, 64, 7, 2), nn.BatchNorm2d(64)
    model.act1, model.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate([64, 128, 256, 512], 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        model.add_module(f"layer{number}", nn.Sequential(*blocks))
    model.pool, model.flat = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model.fc = nn.Linear(512, 1000)
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(weights))
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        program = torch.export.export(model.eval(), (image,))
        right = model(image).numpy()
    module = from_exported_program(program, unwrap_unit_return_tuple=True)
    return module, [image.numpy()], right


@tvm.transform.module_pass(opt_level=0)
class ScaleOneWeight:
    """The faulty pass: a middle layer's weight comes out too large."""

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def transform_module(self, module: Any, context: Any) -> Any:
        import tvm_ffi

        weights: list[Any] = []

        def note(constant: Any) -> None:
            if len(constant.value.shape) > 1:
                weights.append(constant)

        def scale(constant: Any) -> Any:
            if not constant.same_as(weights[len(weights) // 2]):
                return constant
            return relax.const(constant.value.numpy() * self.factor)

        tvm_ffi.structural_walk(module["main"], [(tvm.ir.GenericConst, note)])
        return tvm_ffi.structural_map(module, [(tvm.ir.GenericConst, scale)])


def with_a_faulty_schedule(module: Any) -> Any:
    """A middle layer's sum is split unevenly with no guard, so it takes in terms too many."""
    sums = [
        var
        for var, func in sorted(module.functions_items(), key=lambda f: f[0].name_hint)
        if "conv2d" in var.name_hint or "matmul" in var.name_hint
    ]
    var = sums[len(sums) // 2]
    sch = tvm.s_tir.Schedule(module[var], enable_check=False)
    blocks = sch.get_child_blocks(sch.get_sblock("root"))
    block = next(each for each in blocks if sch.get(each).init is not None)
    sch.split(sch.get_loops(block)[-1], [None, 5], disable_predication=True)
    module[var] = sch.mod["main"]
    print(f"seeded into {var.name_hint}")
    return module


def main(name: str, fault: str = "none") -> None:
    module, inputs, right = {"minilm": minilm, "resnet": resnet}[name]()
    module = relax.transform.DecomposeOpsForInference()(module)
    if fault == "pass":
        module = tvm.transform.Sequential([ScaleOneWeight(1.1)])(module)
    module = relax.get_pipeline("zero")(module)
    if fault == "schedule":
        module = with_a_faulty_schedule(module)
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    got = machine["main"](*map(tvm.runtime.tensor, inputs)).numpy()
    np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
