"""One kernel of a CUDA source as C++ for the host. Every line keeps its number."""

from __future__ import annotations

import itertools
import re

from .cuda_text import (
    KernelText,
    blank,
    kernels_in,
    without_comments,
    without_strings,
)
from .inline_ptx import without_asm
from .reports import NotModelledError

# device/cuda.h stands for all of these.
_HEADERS = r"cuda|cuda_fp16|cuda_bf16|mma|math_constants|sm_61_intrinsics"
_DROPPED = re.compile(rf"(?m)^[ \t]*#(?:include <(?:{_HEADERS})\.h>|pragma unroll).*")
_ALIGNMENT = r"(?:(?:alignas|__align__)\(\d+\) )?"
_TYPE = r"(?!return |else )((?:unsigned |signed |long )*\w+)"
_DYNAMIC = re.compile(rf"extern __shared__ {_ALIGNMENT}{_TYPE} (\w+)\[\];")
_SHARED = re.compile(
    rf"(?:static )?__shared__ {_ALIGNMENT}{_TYPE} (\w+)((?:\[.+?\])*);"
)
_LOCAL = re.compile(rf"(?m)^ *{_ALIGNMENT}{_TYPE} (\w+)((?:\[\d+\])+);")
_VECTOR_CAST = re.compile(r"\*\((\w+[24])\*\)\(")
_INTEGER = r"(?:(?:un)?signed )?(?:char|short|int|long long|long)|unsigned|u(?:char|short|int)|u?int\d+_t"
# Not of a thread's index or a whole number, which are most of them.
_INTEGER_CAST = re.compile(
    rf"(?<![\w>])\(({_INTEGER})\)(?=[\w(-])(?!(?:thread|block)Idx|-?\d+\b(?!\.))"
)
_LOOP = re.compile(r"\s*(?:for|while) ?\(.*\{\s*$")
_MAY_ACCESS = re.compile(r"\[|\w\(|->|(?:^|[^\w)\s])\s*\*|\b(?:for|while)\b")
_NO_STATEMENT = re.compile(r"\s*(?:$|[#}]|else\b|case\b|default\b)")


def host_source(cuda: str, name: str, architecture: int) -> str:
    """It defines `emu_kernel`, which describes the kernel to the driver."""
    source = _DROPPED.sub("", without_comments(cuda))
    kernels = kernels_in(source)
    chosen = next((k for k in kernels if k.name == name and k.is_definition), None)
    if chosen is None:
        raise NotModelledError("this way of declaring a kernel")
    arrays = _Arrays()
    parts, done = [], 0
    for kernel in kernels:
        parts.append(arrays.shared(source[done : kernel.start]))
        if kernel is chosen:
            body = arrays.local(arrays.shared(source[kernel.body : kernel.end]))
            body = _VECTOR_CAST.sub(r"*emu::aligned<\1>(", body)
            body = _INTEGER_CAST.sub(r"(\1)(emu_cast<\1>)", body)
            first_line = source.count("\n", 0, kernel.body) + 1
            parts += [source[kernel.start : kernel.body], _marked(body, first_line)]
        else:
            parts.append(blank(source[kernel.start : kernel.end]))
        done = kernel.end
    code = without_asm("".join([*parts, source[done:]]))
    body = source[chosen.body : chosen.end]
    return (
        f'#define __CUDA_ARCH__ {architecture}0\n#include "cuda.h"\n'
        f'#line 1 "kernel.cu"\n{code}\n'
        f"{_description(chosen, body, code, arrays, architecture)}"
    )


class _Arrays:
    """Turns declarations into requests for memory that the driver watches."""

    def __init__(self) -> None:
        self.shared_types: list[str] = []
        self.count = 1  # the first is dynamic shared memory, under all of its names

    def shared(self, code: str) -> str:
        code = _DYNAMIC.sub(r'auto* \2 = emu::dynamic_array<\1>(0, "\2");', code)
        return self._declared(_SHARED, "SHARED", code)

    def local(self, code: str) -> str:
        return self._declared(_LOCAL, "LOCAL", code)

    def _declared(self, pattern: re.Pattern[str], space: str, code: str) -> str:
        def request(match: re.Match[str]) -> str:
            element, name, sizes = match.groups()
            self.count += 1
            self.shared_types += [element + sizes] if space == "SHARED" else []
            arguments = f'{self.count - 1}, emu::Space::{space}, "{name}"'
            return f"auto& {name} = emu::array<{element}{sizes}>({arguments});"

        return pattern.sub(request, code)


def _marked(body: str, first_line: int) -> str:
    """Each statement tells the driver its line, and each loop when it goes round."""
    lines = []
    are_loops: list[bool] = []  # of the open braces
    brackets, is_between_statements = 0, True
    pairs = zip(body.split("\n"), without_strings(body).split("\n"), strict=True)
    for number, (line, code) in zip(itertools.count(first_line), pairs):
        if is_between_statements and _needs_a_mark(code):
            line = f"emu_statement({number}, {sum(are_loops)}); {line}"
        for brace in re.findall("[{}]", code):
            are_loops = [*are_loops, False] if brace == "{" else are_loops[:-1]
        if is_between_statements and _LOOP.match(code):
            line += f" emu_iteration({sum(are_loops)});"
            are_loops[-1] = True
        lines.append(line)
        brackets += code.count("(") - code.count(")")
        if (last := code.strip()) and not last.startswith("#"):
            is_between_statements = not brackets and last[-1] in ";{}"
    return "\n".join(lines)


def _needs_a_mark(line: str) -> bool:
    """Arithmetic on plain variables is most of TVM's code, and can't meet a hazard."""
    return not _NO_STATEMENT.match(line) and bool(_MAY_ACCESS.search(line))


def _description(
    kernel: KernelText, body: str, code: str, arrays: _Arrays, architecture: int
) -> str:
    stores = " ".join(re.findall(r"(?m)^ *(?!for)(\S+?(?: \+ .*?)?)(?:\[.*)? = ", body))
    parameters = []
    for text in filter(str.strip, kernel.parameters.split(",")):
        declared, name = re.split(r"(\w+)\s*$", text)[:2]
        looks_written = bool(re.search(rf"\b{name}\b", stores))
        parameters.append(f'emu::parameter<{declared}>("{name}", {looks_written:d}), ')
    has_atomics = bool(re.search(r"\batomic[A-Z]", code))
    shared = " + ".join(f"sizeof({each})" for each in arrays.shared_types) or "0"
    has_fences = "__threadfence(" in code
    return (
        f"static const emu::Parameter emu_parameters[] = {{{''.join(parameters)}{{}}}};\n"
        'extern "C" __attribute__((visibility("default"))) const emu::Kernel emu_kernel = {\n'
        f"  [](void* const* arguments) {{ emu::call({kernel.name}, arguments); }},\n"
        f"  emu_parameters, {len(parameters)}, {arrays.count}, {shared}, {architecture}, "
        f"{has_atomics:d}, {has_fences:d}, EMU_IS_CHECKED}};\n"
    )
