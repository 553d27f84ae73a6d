"""relu(A @ B) + D under a naive, a hand-written and a saved-trace schedule.

python docs/examples/three_schedules.py OUT_DIR
python OUT_DIR/relu_matmul_add.py --schedule naive,tiled,trace --rounds 5 --rtol 1e-4 --atol 1e-4
"""

import sys

import numpy as np
import tvm
from tvm import te

import reprogen

SIZE, TILE = 128, 16


def kernel():
    a, b, d = (te.placeholder((SIZE, SIZE), "float32", name) for name in "ABD")
    k = te.reduce_axis((0, SIZE), "k")
    product = te.compute(
        (SIZE, SIZE), lambda i, j: te.sum(a[i, k] * b[k, j], k), "product"
    )
    out = te.compute(
        (SIZE, SIZE), lambda i, j: te.max(product[i, j], 0.0) + d[i, j], "out"
    )
    return tvm.IRModule({"relu_matmul_add": te.create_prim_func([a, b, d, out])})


def with_numpy(a, b, d):
    return np.maximum(a @ b, 0) + d


def naive(sch):
    """A block for each row, a thread for each element."""
    for name in ("product", "out"):
        row, column, *_ = sch.get_loops(sch.get_sblock(name))
        sch.bind(row, "blockIdx.x")
        sch.bind(column, "threadIdx.x")


def tiled(sch, tile=TILE):
    """A block for each tile, whose threads fetch the operands into shared memory together."""
    product = sch.get_sblock("product")
    i, j, k = sch.get_loops(product)
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, tile]) for loop in (i, j, k))
    sch.reorder(i0, j0, i1, j1, k0, k1)
    sch.reverse_compute_at(sch.get_sblock("out"), j1)
    sch.set_scope(product, 0, "local")
    for loop, axis in (
        (i0, "blockIdx.y"),
        (j0, "blockIdx.x"),
        (i1, "threadIdx.y"),
        (j1, "threadIdx.x"),
    ):
        sch.bind(loop, axis)
    for operand in (0, 1):
        fetch = sch.cache_read(product, operand, "shared")
        sch.compute_at(fetch, k0)
        rows, columns = sch.get_loops(fetch)[-2:]
        sch.bind(rows, "threadIdx.y")
        sch.bind(columns, "threadIdx.x")
    sch.decompose_reduction(product, k0)


def saved_trace():
    """The steps that some search took, with no code of its own left."""
    sch = tvm.s_tir.Schedule(kernel())
    sch.work_on("relu_matmul_add")
    tiled(sch, tile=8)
    return sch.trace


if __name__ == "__main__":
    schedules = {"naive": naive, "tiled": tiled, "trace": saved_trace()}
    print(
        *reprogen.generate(
            kernel(), sys.argv[1], schedules=schedules, reference=with_numpy
        )
    )
