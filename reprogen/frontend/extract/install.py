"""A clear word for an install whose TVM doesn't load."""

from __future__ import annotations

import importlib

from ...model.reproducer import TvmVersions
from ...system.errors import ReprogenError, describe


def require_tvm() -> None:
    try:
        importlib.import_module("tvm")
    except Exception as error:
        raise ReprogenError(
            f"TVM can't be imported ({describe(error)}). Install apache-tvm 0.26 or 0.27 "
            "with apache-tvm-ffi==0.1.14.post1, or 0.25 with apache-tvm-ffi==0.1.12."
        ) from None


def tvm_versions() -> TvmVersions:
    import tvm
    import tvm_ffi

    return TvmVersions(str(tvm.__version__), str(tvm_ffi.__version__))
