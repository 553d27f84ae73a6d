"""What `uv run` installs for a script."""

from __future__ import annotations

import re

from ..harness.machine import CUDA_PACKAGES, TVM_PACKAGES
from ..model.reproducer import Script, TvmVersions

# The TVM wheels segfault with any other tvm-ffi.
_FFI_FOR = {"0.25": "0.1.12", "0.26": "0.1.14.post1", "0.27": "0.1.14.post1"}
_RELEASE = re.compile(r"(\d+\.\d+)\.\d+(\.post\d+)?")


def requirements(recorded: TvmVersions | None) -> list[str]:
    cuda = [f"{name}; sys_platform == 'linux'" for name in CUDA_PACKAGES]
    return [*tvm_packages(recorded), *cuda]


def module_requirements(script: Script) -> list[str]:
    """With no module to fall back on, a node needs its framework."""
    assert script.module
    if not script.target.is_cpu:
        return requirements(script.recorded_tvm)
    needs_it = script.module.framework and not script.pair.kernel
    framework = [str(script.module.framework)] if needs_it else []
    return [*tvm_packages(script.recorded_tvm), *framework]


def tvm_packages(recorded: TvmVersions | None) -> list[str]:
    """The recorded TVM if it is a release. A build from source can't be installed."""
    if recorded and (release := _RELEASE.fullmatch(recorded.tvm)):
        ffi = _FFI_FOR.get(release[1], recorded.tvm_ffi)
        if _RELEASE.fullmatch(ffi):
            return [f"apache-tvm=={recorded.tvm}", f"apache-tvm-ffi=={ffi}", "numpy"]
    return list(TVM_PACKAGES)
