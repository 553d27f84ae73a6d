"""Where a TVM tensor's values lie."""

from __future__ import annotations

import ctypes
from typing import Any

_OBJECT_HEADER_BYTES = 24


def address_of(tensor: Any) -> int:
    """The first field of its DLTensor. The tvm-ffi of TVM 0.25 has no data_ptr()."""
    field = tensor.__chandle__() + _OBJECT_HEADER_BYTES
    return ctypes.c_uint64.from_address(field).value
