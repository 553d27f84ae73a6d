"""Replaces each `asm` statement: a few common ones by C++, and the others by a refusal.

A refusal counts only when a thread reaches it, so an unused helper does no harm.
"""

from __future__ import annotations

import json
import re

from .cuda_text import after_closing, blank, without_strings

_ASM = re.compile(r"\b(?:__asm__|asm)\b\s*(?:__volatile__|volatile)?\s*\(")
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
_COPY = re.compile(
    r"cp\.async\.c[ag]\.shared(?:::cta)?\.global(\S*) "
    r"\[([^\]]+)\], \[([^\]]+)\], ([^,]+)(?:, ([^,]+))?(?:, [^,]+)?"
)
_LOAD_OR_STORE = re.compile(
    r"(ld|st)\.(global|shared)(?:::cta)?(?:\.nc)?(?:\.v[24])?\.[buf](16|32|64) (.*\[.+\].*)"
)
_FUNCTIONS = {"ex2": "exp2f", "lg2": "log2f", "rcp": "__frcp_rn", "tanh": "tanhf"}
_APPROXIMATION = re.compile(
    rf"({'|'.join(_FUNCTIONS)})\.approx(?:\.ftz)?\.f32 (%\d+), (%\d+)"
)
_COMPARISONS = {"eq": "==", "ne": "!="}


def without_asm(source: str) -> str:
    code, parts, done = without_strings(source), [], 0
    for match in _ASM.finditer(code):
        if source[source.rfind("\n", 0, match.start()) + 1 :].lstrip().startswith("#"):
            continue
        end = after_closing(code, match.end() - 1)
        inside = slice(match.end(), end - 1)
        parts += [
            source[done : match.start()],
            _replacement(source[inside], code[inside]),
        ]
        parts.append(blank(source[match.start() : end]))
        done = end
    return "".join([*parts, source[done:]])


def _replacement(text: str, code: str) -> str:
    """One expression that does what the statement does."""
    first_colon = code.find(":") if ":" in code else len(code)
    template = "".join(_STRING.findall(text[:first_colon]))
    operands, at = [], first_colon
    while (opening := code.find("(", at)) >= 0:
        at = after_closing(code, opening)
        operands.append(" ".join(text[opening:at].split()))

    steps = []
    for instruction in re.sub(r"\\[nt]", " ", template).split(";"):
        instruction = " ".join(instruction.strip("{} ").split())
        if (step := _step(instruction)) is None:
            name = instruction.removeprefix("@p ").partition(" ")[0]
            return f"emu_unmodelled({json.dumps(f'inline PTX ({name})')})"
        steps.append(re.sub(r"%(\d+)", lambda number: operands[int(number[1])], step))
    return f"[&] {{ {' '.join(steps)} }}()"


def _step(instruction: str) -> str | None:
    """C++ with operands as %0, or None for what isn't modelled."""
    if not instruction:
        return ""
    if match := re.fullmatch(r"\.reg \.pred (\w+)", instruction):
        return f"bool {match[1]};"
    if match := re.fullmatch(
        r"setp\.(eq|ne)\.[bus]32 (\w+), (\S+), (\S+)", instruction
    ):
        return f"{match[2]} = {match[3]} {_COMPARISONS[match[1]]} {match[4]};"
    if match := re.fullmatch(r"@(!?\w+) (.*)", instruction):
        step = _step(match[2])
        return step and f"if ({match[1]}) {{ {step} }}"
    if match := _COPY.fullmatch(instruction):
        modifiers, to, origin, size, count = match.groups()
        if count is None or ("cache_hint" in modifiers and instruction.count(",") == 3):
            count = size
        elif count[0].isalpha():  # a predicate that says to ignore the source
            count = f"{count} ? 0 : {size}"
        return f"emu_copy_async(emu_shared_pointer({to}), (const char*){origin}, {size}, {count});"
    if match := _LOAD_OR_STORE.fullmatch(instruction):
        action, space, bits, operands = match.groups()
        [address] = re.findall(r"\[(.+)\]", operands)
        registers = re.findall(r"%\d+", operands.replace(f"[{address}]", ""))
        pointer = (
            f"emu_shared_pointer({address})"
            if space == "shared"
            else f"(char*){address}"
        )
        function = {"ld": "emu_load", "st": "emu_store"}[action]
        return f"{function}<{int(bits) // 8}>({pointer}, {', '.join(registers)});"
    if match := _APPROXIMATION.fullmatch(instruction):
        return f"{match[2]} = {_FUNCTIONS[match[1]]}({match[3]});"
    if match := re.fullmatch(r"cp\.async\.wait_group (\S+)", instruction):
        return f"emu_wait_for_copies({match[1]});"
    return {
        "cp.async.commit_group": "emu_commit_copies();",
        "cp.async.wait_all": "emu_commit_copies(); emu_wait_for_copies(0);",
    }.get(instruction)
