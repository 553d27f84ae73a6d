"""Prints what reprogen says of PyTorch models that TVM gets right, and of some that it doesn't.

test_install.py runs it in an environment that has torch.
"""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import tvm
from tvm.relax.frontend import detach_params
from tvm.relax.frontend.torch import from_exported_program

import reprogen


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def verified(model, x, expected=None):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    with tempfile.TemporaryDirectory() as folder:
        found = reprogen.verify(
            torch.export.export(model, (x,)),
            [x.numpy()],
            expected,
            out_dir=folder,
            reduce_time=0,
        )
    return [each.name for each in found.findings] or found.unexplained


def with_other_weights():
    program = torch.export.export(
        torch.nn.Linear(2, 2, bias=False), (torch.ones(1, 2),)
    )
    with tempfile.TemporaryDirectory() as folder:
        with (
            contextlib.redirect_stderr(io.StringIO()) as said,
            reprogen.capture(folder, check=True),
        ):
            module, _ = detach_params(
                from_exported_program(program, keep_params_as_input=True)
            )
            machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
            given = np.ones((1, 2), "float32"), np.full((2, 2), 2, "float32")
            machine["main"](*map(tvm.runtime.tensor, given))
        blamed = [each.name for each in Path(folder).glob("operator_*")]
    return blamed or (
        None if "PyTorch: they agree" in said.getvalue() else said.getvalue()
    )


if __name__ == "__main__":
    ties, ramp = torch.ones(40), torch.arange(8.0)
    verdicts = {
        "ties in topk": verified(lambda x: ramp[torch.topk(x[:8], 3)[1]], ties),
        "ties in sort": verified(lambda x: tuple(torch.sort(x, descending=True)), ties),
        "ties, with torch's indices expected": verified(
            lambda x: torch.topk(x, 3)[1], ties, [torch.topk(ties, 3)[1].numpy()]
        ),
        "live dropout": verified(torch.nn.Dropout(0.5), ties),
        "batch norm in training": verified(
            torch.nn.BatchNorm1d(1), torch.tensor([[1.0], [3.0]])
        ),
        "a None among the outputs": verified(lambda x: (x + 1, None), ramp),
        "weights passed at run time": with_other_weights(),
        "two that it lacks": verified(lambda x: torch.i0(torch.lgamma(x + 1)), ramp),
        "wrong beside a None": verified(lambda x: (None, x / (x + 1)), torch.arange(8)),
    }
    print(json.dumps(verdicts))
