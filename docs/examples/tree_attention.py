"""TVM's tree attention on one token. It reads past the end of its mask, which a card would hide."""

import numpy as np
import tvm
from tvm.relax.frontend.nn.llm.tree_attn import tree_attn

target = tvm.target.Target("nvidia/geforce-rtx-3070")
kernel = tvm.compile(tree_attn(1, 1, 64, "float16", {}, target), target)


def tensor(values, dtype="int32"):
    return tvm.runtime.tensor(np.array(values, dtype), tvm.cuda())


q, k, v, out = (tensor(np.ones((1, 1, 64)), "float16") for _ in range(4))
indptr, position, mask = tensor([0, 1]), tensor([0]), tensor([[0, 1]])
lse = tensor([[0]], "float32")
kernel(q, indptr, k, v, indptr, position, indptr, mask, out, lse, 0, 1.0, 1e4, 0.125)
