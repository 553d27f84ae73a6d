"""What a CUDA build launches, and what each of its kernels takes of the card."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..kernel.text.portable import portable
from ..kernel.text.syntax import callee, substitute
from ..system.patching import patched

_LAUNCHERS = ("call_ffi_kernel", "call_packed", "tvm_call_packed")
DYNAMIC_SHARED = "tirx.use_dyn_shared_memory"


@dataclass(frozen=True)
class Launch:
    kernel: str
    args: list[ast.expr]
    dims: dict[str, ast.expr]
    """By thread tag, such as ``blockIdx.x``, or DYNAMIC_SHARED for bytes."""


@dataclass
class BuildLog:
    host: str = ""
    """The host function as portable TVMScript, just before its arguments are packed."""
    tags: dict[str, list[str]] = field(default_factory=dict)
    compiler_output: str = ""
    problems: list[str] = field(default_factory=list)

    def launch(self, node: ast.AST) -> Launch | None:
        if not isinstance(node, ast.Call) or callee(node) not in _LAUNCHERS:
            return None
        name = str(getattr(node.args[0], "value", ""))
        if name not in self.tags:
            return None
        tags, args = self.tags[name], node.args[1:]
        count = len(args) - len(tags)
        return Launch(name, args[:count], dict(zip(tags, args[count:], strict=True)))

    def kernels(self) -> dict[str, dict[str, Any]]:
        """For each device kernel: launch dimensions and, after NVRTC, what ptxas reports."""
        found: dict[str, dict[str, Any]] = {}
        for launch in filter(None, map(self.launch, ast.walk(ast.parse(self.host)))):
            sizes = {
                tag: ast.unparse(substitute(dim, str))
                for tag, dim in launch.dims.items()
            }
            found[launch.kernel] = {
                "grid": [sizes.get(f"blockIdx.{axis}", "1") for axis in "xyz"],
                "block": [sizes.get(f"threadIdx.{axis}", "1") for axis in "xyz"],
                "dynamic_shared_bytes": sizes.get(DYNAMIC_SHARED, "0"),
            }
        for section in self.compiler_output.split("Compiling entry function '")[1:]:
            for key, pattern in (
                ("registers", r"(\d+) registers"),
                ("spill_store_bytes", r"(\d+) bytes spill stores"),
                ("spill_load_bytes", r"(\d+) bytes spill loads"),
                ("stack_bytes", r"(\d+) bytes stack frame"),
                ("shared_bytes", r"(\d+) bytes smem"),
            ):
                match = re.search(pattern, section)
                found.setdefault(section.partition("'")[0], {})[key] = (
                    int(match[1]) if match else 0
                )
        return found


def host_instrument(log: BuildLog) -> Any:
    import tvm

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if str(info.name).endswith("MakePackedAPI") and not log.host:
                for var, func in module.functions_items():
                    if "tirx.kernel_launch_params" in func.attrs:
                        log.tags[str(var.name_hint)] = list(
                            map(str, func.attrs["tirx.kernel_launch_params"])
                        )
                text = module["main"].script(extra_config={"script.use_pep695": False})
                try:
                    log.host = portable(text, "main")
                except SyntaxError as error:  # a name that Python can't spell
                    log.problems.append(f"the launches can't be read: {error}")

    return Watch()


@contextlib.contextmanager
def compiler_output(log: BuildLog) -> Iterator[None]:
    """Keep what ptxas says under NVRTC. TVM reads its log only after an error."""
    try:
        from cuda.bindings import nvrtc
    except ImportError:  # the result says so, as nvrtc_error
        yield
        return
    real = nvrtc.nvrtcCompileProgram

    def compile_verbosely(program: Any, _: int, options: list[bytes]) -> Any:
        options = [*options, b"--ptxas-options=-v"]
        if nvrtc.nvrtcVersion()[1] >= 13:  # ptxas says nothing of a cached build
            options.append(b"--no-cache")
        status = real(program, len(options), options)
        buffer = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, buffer)
        log.compiler_output += buffer.decode(errors="replace")
        return status

    with patched(nvrtc, "nvrtcCompileProgram", compile_verbosely):
        yield
