"""The REFERENCE of TVM's own attention kernels: attention, written plainly in NumPy."""

from __future__ import annotations

import textwrap
from collections.abc import Container
from dataclasses import replace

from ...model.analysis import Analysis, Role
from ...model.reproducer import Arg, Pair
from ..ir.formulas import limits_within, variables_in
from ..ir.reader import read_kernel
from .maths import departure_from_attention, has_plain_rotation, window_of
from .signatures import CacheCall, CacheKernel, cache_call, looks_like_attention

OUR_REFERENCE = "# Attention, a sequence at a time."
"""Every reference that reprogen writes itself has this comment."""

_ROTATE = """\
def rotated(x, positions, scale, theta):
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * scale / theta ** (np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


"""
_REFERENCE = """\
def reference({parameters}):
    {mark} lse is the log2 of a softmax's denominator.
    output = np.zeros((*q.shape[:2], {values}.shape[-1]))
    lse = np.full(q.shape[:2], -5e4)
    for b in range(len({indptr}) - 1):
{body}
        group = queries.shape[1] // keys.shape[1]
        keys, values = (each.repeat(group, 1).swapaxes(0, 1) for each in (keys, values))
        scores = queries.swapaxes(0, 1) @ keys.swapaxes(1, 2) * sm_scale
{mask}
        top = scores.max(-1, keepdims=True)
        weights = np.exp(scores - top)
        total = weights.sum(-1, keepdims=True)
        output[rows] = (weights / total @ values).swapaxes(0, 1)
        lse[rows] = (top + np.log(total))[..., 0].T / np.log(2)
    return output, lse
"""


def _attention_call(pair: Pair) -> CacheCall | None:
    call = cache_call(read_kernel(pair.kernel), pair.cases[0])
    return call if call and call.kind is not CacheKernel.COMPACTION else None


def with_usual_scalars(pair: Pair, chosen: Container[str]) -> Pair:
    """An attention kernel that nothing calls gets the scalars of a usual call."""
    call = None if pair.relax_func else _attention_call(pair)
    if (
        not call
        or len(pair.cases) > 1
        or not isinstance(width := call.dim("q", 2), int)
    ):
        return pair
    usual = {"causal": 1, "rotary_mode": 0, "rope_scale": 1.0, "rope_theta": 1e4}
    usual["sm_scale"] = round(width**-0.5, 6)
    args = tuple(
        (
            Arg(arg.dtype, None, usual[name])
            if name in usual and call.own_names[name] not in chosen
            else arg
        )
        for name, arg in call.args.items()
    )
    cases = (replace(pair.cases[0], args=args),)
    used = {name: pair.variables[name] for name in variables_in(cases, pair.variables)}
    return replace(
        pair, cases=cases, variables=used, bounds=limits_within(pair.bounds, used)
    )


def near_miss(pair: Pair) -> str | None:
    """For a kernel that is nearly one of TVM's attention kernels: how it differs."""
    kernel = read_kernel(pair.kernel)
    if call := _attention_call(pair):
        return departure_from_attention(kernel, call)
    if looks_like_attention(kernel):
        return "its parameters differ in their number, order or shapes"
    return None


def attention_reference(pair: Pair, analysis: Analysis) -> str | None:
    """None for any other kernel, and for a near miss."""
    if not (call := _attention_call(pair)) or near_miss(pair):
        return None
    kernel = read_kernel(pair.kernel)
    rotates = "tree_order" not in call.args and has_plain_rotation(kernel, call)
    body = [*_sequence(call), "if not len(queries) or not len(keys):", "    continue"]
    body += ["if rotary_mode == 1:", *(f"    {line}" for line in _rotation(rotates))]
    given = [fill.name for fill in analysis.cases[0].fill if fill.role is not Role.OUT]
    names = {own: name for name, own in call.own_names.items()}
    return _ROTATE * rotates + _REFERENCE.format(
        mark=OUR_REFERENCE,
        parameters=", ".join(names[each] for each in given),
        values="v" if "v" in call.args else "pages",
        indptr="page_indptr" if "pages" in call.args else "kv_indptr",
        body=textwrap.indent("\n".join(body), " " * 8),
        mask=textwrap.indent("\n".join(_mask(call, window_of(kernel))), " " * 8),
    )


def _sequence(call: CacheCall) -> list[str]:
    """Lines that fetch the queries, keys and values of sequence b."""
    rows = (
        "b, b + 1"
        if call.kind is CacheKernel.DECODE
        else "q_indptr[b], q_indptr[b + 1]"
    )
    lines = [f"rows = slice({rows})", "queries = q[rows].astype(np.float64)"]
    if "pages" not in call.args:
        return [
            *lines,
            "keys, values = (x[kv_indptr[b] : kv_indptr[b + 1]] for x in (k, v))",
        ]
    lines += [
        "own = pages[page_values[page_indptr[b] : page_indptr[b + 1]]]",
        "tokens = own.transpose(0, 3, 1, 2, 4).reshape(-1, 2, *own.shape[2::2])",
    ]
    last = "length_info[0, b]" if call.slides else "length_info[b]"
    lines.append(f"tokens = tokens[: len(tokens) - pages.shape[3] + {last}]")
    if call.slides:
        lines.append(
            "tokens = np.concatenate([tokens[: length_info[2, b]], tokens[length_info[1, b] :]])"
        )
    return [*lines, "keys, values = tokens[:, 0], tokens[:, 1]"]


def _rotation(is_plain: bool) -> list[str]:
    if not is_plain:
        return ["return None  # its own kind of rotation isn't written out here"]
    return [
        "positions = k_rope_pos_offset[b] + np.arange(len(keys))",
        "queries = rotated(queries, q_rope_position[rows], rope_scale, rope_theta)",
        "keys = rotated(keys, positions, rope_scale, rope_theta)",
    ]


def _mask(call: CacheCall, window: int | None) -> list[str]:
    if call.kind is CacheKernel.DECODE:
        return ["# The one query sees every key."]
    lines = [
        "row, column = np.indices(scores.shape[1:])",
        "count, length = scores.shape[1:]",
    ]
    if "tree_order" in call.args:
        lines += [
            "tree = tree_order[tree_order_indptr[b] : tree_order_indptr[b + 1]]",
            "node, above = tree[row - count, 0], tree[np.maximum(column - length, -len(tree))]",
            "in_subtree = (above[..., 0] <= node) & (node < above[..., 1])",
            "visible = (column < length - len(tree)) | in_subtree",
        ]
    elif call.slides and window:
        lines.append(f"visible = (column > length + row - {window}) | (causal <= 0)")
    else:
        lines.append("visible = (column <= length - count + row) | (causal <= 0)")
    return [
        *lines,
        "if not visible.any(1).all():",
        "    return None  # a query with no key has no right value",
        "scores = np.where(visible, scores, -np.inf)",
    ]
