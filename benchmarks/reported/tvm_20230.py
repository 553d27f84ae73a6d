"""A torch mean ignores the type that it is asked for."""

import numpy as np
import torch
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program


class Model(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x).mean(dim=1, dtype=torch.float64) + 1


torch.manual_seed(0)
x = torch.randn(2, 3, 4)
module = from_exported_program(torch.export.export(Model(), (x,)))
inputs = [x.numpy()]
built = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = built["main"](*map(tvm.runtime.tensor, inputs))[0].numpy()
np.testing.assert_allclose(got, Model()(x).numpy(), rtol=1e-3, strict=True)
