"""Guarded memory"""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

from .lazy import np, tvm
from .samples import Argument

BAND = 1 << 16  # bytes: whole pages on every system


class DLTensor(ctypes.Structure):
    """As it lies behind the header of one of TVM's tensors."""

    HEADER_BYTES = 24
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_ndim_dtype_shape_strides", ctypes.c_uint64 * 4),
        ("byte_offset", ctypes.c_uint64),
    )


class Guarded:
    """An array on the device, between two bands that the kernel must leave alone."""

    def __init__(self, argument: Argument, array: Any, device: Any, traps: bool):
        self.name = argument.name
        self.is_output = "out" in argument.role
        self.data = array.ravel().view("uint8")
        # Around an input, 0xFF is a NaN of every float type: a stray read shows too.
        self.filler = 0xA5 if self.is_output else 0xFF
        size = (self.data.size // BAND + 3) * BAND
        memory = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), "uint8")
        self.start = (size - BAND - self.data.size) // 64 * 64  # TVM's alignment
        self.end = self.start + self.data.size
        memory[: self.start] = memory[self.end :] = self.filler
        memory[self.start : self.end] = self.data
        if traps:  # on a CPU, so that even a read of the last band is fatal
            last_band = ctypes.c_void_p(memory[-BAND:].ctypes.data)
            ctypes.CDLL(None).mprotect(last_band, BAND, 0)
            whole = tvm.runtime.from_dlpack(memory)
            self.read: Any = lambda: memory[:-BAND]
        else:
            whole = tvm.runtime.tensor(memory, device)
            self.read = whole.numpy
        self.tensor = whole._create_view(array.shape, argument.dtype, self.start)
        # A kernel refuses a tensor with a byte_offset, so move the pointer instead.
        address = self.tensor.__chandle__() + DLTensor.HEADER_BYTES
        fields = DLTensor.from_address(address)
        fields.data += fields.byte_offset
        fields.byte_offset = 0

    def require_intact(self, knows_roles: bool) -> None:
        before, inside, behind = np.split(self.read(), [self.start, self.end])
        if (before != self.filler).any() or (behind != self.filler).any():
            raise RuntimeError(f"the kernel wrote outside `{self.name}`")
        if knows_roles and not self.is_output and (inside != self.data).any():
            raise RuntimeError(f"the kernel wrote to its input `{self.name}`")
