"""Whether a kernel with attention's signature computes what TVM's own do, and in which variant."""

from __future__ import annotations

import math

from ..ir.expr import ONE, ZERO, Expr, factors_of, parts_of
from ..ir.tree import Kernel
from .signatures import CacheCall

_OTHER_FUNCTIONS = {"tanh", "sigmoid", "erf", "exp", "sqrt", "rsqrt"}


def departure_from_attention(kernel: Kernel, call: CacheCall) -> str | None:
    """Why plain attention can't be its reference: it would blame a right kernel."""
    if others := sorted(kernel.operations & _OTHER_FUNCTIONS):
        return f"it calls T.{others[0]}"
    if not any(_scales_scores(p, call.own_names["sm_scale"]) for p in kernel.parts):
        return "it doesn't multiply its scores by its last scalar and log2(e)"
    flags = {call.own_names.get("causal")}
    for part in (part for part in kernel.parts if part.op == "select"):
        if flags & part.args[0].variables and _angles(parts_of(part)):
            return "its flags for a causal mask and for rotation have changed places"
    return None


def _scales_scores(part: Expr, scale: str) -> bool:
    """TVM's kernels use exp2, and so fold log2(e) into the scale."""
    factors = factors_of(part)
    constant = math.prod(each.value for each in factors if each.op == "const")
    has_scale = any(each.op == "scalar" and each.value == scale for each in factors)
    return has_scale and math.isclose(constant, math.log2(math.e), rel_tol=1e-6)


def has_plain_rotation(kernel: Kernel, call: CacheCall) -> bool:
    """Whether each angle is ``position * scale / theta ** (j * 2 % width / width)``."""
    scalars = call.own_names["rope_scale"], call.own_names["rope_theta"]
    angles = _angles(kernel.parts)
    return bool(angles) and all(_is_plain_angle(each, *scalars) for each in angles)


def _angles(parts: list[Expr]) -> list[Expr]:
    return [part.args[0] for part in parts if part.op in ("sin", "cos")]


def _is_plain_angle(angle: Expr, scale: str, theta: str) -> bool:
    match angle.op, angle.args:
        case "/", (Expr("*", (Expr("cast"), factor)), Expr("pow", (base, exponent))):
            is_scaled = (factor.value, base.value) == (scale, theta)
            return is_scaled and _is_plain_exponent(exponent)
    return False


def _is_plain_exponent(exponent: Expr) -> bool:
    match exponent.op, exponent.args:
        case "/", (Expr("cast", (Expr("%", (Expr("*", (j, two)), width)),)), divisor):
            # With j // 2 in its place, neighbours turn together, as in GPT-J.
            is_paired = j.op == "//" and j.args[1].equals(2)
            return two.equals(2) and divisor.equals(width.value) and not is_paired
    return False


def window_of(kernel: Kernel) -> int | None:
    """The length of a sliding window, from ``max(length - row - 1, 0)``."""
    for part in kernel.parts:
        match part.op, part.args:
            case "max", (
                Expr("-", (Expr("-", (Expr("const", _, length), _)), one)),
                zero,
            ):
                if one is ONE and zero is ZERO:
                    return int(length)
    return None
