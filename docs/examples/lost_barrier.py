"""Each block mirrors its 128 numbers through shared memory, and lacks the barrier for that."""

from tvm.script import tirx as T


@T.prim_func
def mirror(x: T.Buffer((512,), "float32"), y: T.Buffer((512,), "float32")):
    T.device_entry()
    block = T.cta_id([4])
    thread = T.thread_id([128])
    tile = T.alloc_shared((128,), "float32")
    tile[thread] = x[block * 128 + thread]
    y[block * 128 + thread] = tile[127 - thread]
