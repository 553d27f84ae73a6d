"""Valid tables for a kernel of the paged cache: a batch of sequences of nearly equal length.

The tables have to agree with one another, which no analysis of ranges can see.
"""

from __future__ import annotations

import ast
from collections.abc import Container
from dataclasses import replace

from ...model.analysis import EXACT, RANDOM, CaseAnalysis, PlannedRound
from ...model.draws import Draw, Fixed, Table, Uniform
from ...model.formulas import Dim, Formula
from ..ir.dtypes import bits_of
from ..ir.formulas import tidy
from ..text.syntax import expression
from .signatures import CacheCall, CacheKernel

# The tree kernels read a whole tile of rows of tree_order, however few the queries are. That is
# past its end, but the cache hands them a view of a larger buffer, and so these tables have room.
_SPARE_NODES = 64
# The analysis can't follow a running softmax. These are some 16 to 20 roundings of each type.
_RTOLS = {"float16": 0.01, "bfloat16": 0.06}
_RTOL_OF_WIDER_TYPES = 0.002  # the card's fast sine sets this


def tables(call: CacheCall, supplied: Container[str]) -> dict[str, Draw]:
    """By the kernel's names. None is made up beside one that is given."""
    batch = f"({call.batch})"

    def split(total: Dim) -> str:
        return f"np.arange({batch} + 1) * ({total}) // {batch}"

    if call.kind is CacheKernel.COMPACTION:
        made = {"copy_length_indptr": split(call.dim("copy_src_dst_pos", 1))}
    else:
        made = {
            "q_indptr": split(call.dim("q")),
            "tree_order_indptr": split(call.dim("q")),
            # A node's place, and the end of its subtree. Every third is above all later ones.
            "tree_order": "np.array([(n, n + 1 if n % 3 else 1 << 30) for n in range(COUNT // 2)])",
            "q_rope_position": "RNG.integers(0, 512, COUNT)",
            "k_rope_pos_offset": "RNG.integers(0, 512, COUNT)",
        }
    if "kv_indptr" in call.args:
        made["kv_indptr"] = split(call.dim("k"))
    if "page_indptr" in call.args:
        page_size = call.dim("pages", 3)
        made["page_indptr"] = split(call.dim("page_values"))
        made["page_values"] = f"RNG.permutation({call.dim('pages')})"
        made["length_info"] = f"RNG.integers(1, {page_size} + 1, COUNT)"
        if call.slides:
            # A full last page, where the window starts, and what stays in sight.
            made["length_info"] = (
                f"np.repeat([{page_size}, min(2, {page_size}), 1], {batch})"
            )
    own: dict[str, Draw] = {
        call.own_names[role]: Table(_plain(source))
        for role, source in made.items()
        if role in call.args
    }
    return {} if any(name in supplied for name in own) else own


def _plain(formula: str) -> str:
    return ast.unparse(expression(formula))


def limits(call: CacheCall) -> list[str]:
    """Under which those tables are valid, and each query has a key to attend to."""
    return [_plain(each) for each in _limits(call)]


def _limits(call: CacheCall) -> list[str]:
    batch = f"({call.batch})"
    found = [f"{batch} >= 1"]
    if call.kind is CacheKernel.COMPACTION:
        room = f"({call.dim('pages')}) * ({call.dim('pages', 3)})"
        return [*found, f"2 * ({call.dim('copy_src_dst_pos', 1)}) <= {room}"]
    queries = f"({call.dim('q')})"
    found.append(f"{queries} >= {batch}")
    if "tree_order" in call.args:
        found.append(f"{call.dim('tree_order')} >= {queries} + {_SPARE_NODES}")
    if call.kind is CacheKernel.TREE:
        found.append(f"{call.dim('k')} == {queries}")
    elif call.kind is CacheKernel.RAGGED:
        found.append(f"({call.dim('k')}) // {batch} > ({queries} - 1) // {batch}")
    else:
        pages = f"({call.dim('page_values')})"
        # Pages that no sequence uses would only take room.
        found.append(f"{call.dim('pages')} <= 2 * {pages}")
        full = f"({pages} // {batch} - 1) * ({call.dim('pages', 3)})"
        found.append(f"{full} >= ({queries} - 1) // {batch}")
    return found


def with_tables(
    call: CacheCall, facts: CaseAnalysis, made: dict[str, Draw]
) -> CaseAnalysis:
    """`facts` with the tables in its rounds, and with attention's own tolerance and cost."""
    exact, random = facts.rounds[:2]
    random = replace(random, draws=random.draws | made)
    if call.kind is CacheKernel.COMPACTION:
        return replace(facts, rounds=(exact, random))

    rtol = _RTOLS.get(call.args["q"].dtype, _RTOL_OF_WIDER_TYPES)
    rtols: dict[str, Formula] = dict.fromkeys(random.rtols, rtol)
    rounds = [
        PlannedRound(EXACT, rtols, exact.draws),
        PlannedRound(RANDOM, rtols, random.draws),
    ]
    if made:
        rounds.append(
            PlannedRound("peaked", rtols, {call.own_names["q"]: Uniform(-8, 8)})
        )
    for flag in ("causal", "rotary_mode"):
        if made and flag in call.args and "tree_order" not in call.args:
            name, value = call.own_names[flag], int(not call.args[flag].value)
            rounds.append(PlannedRound(f"{name}={value}", rtols, {name: Fixed(value)}))

    keys = (
        call.dim("k")
        if "k" in call.args
        else f"({call.dim('page_values')}) * {call.dim('pages', 3)}"
    )
    width = tidy(
        f"({call.dim('q', 1)}) * (({call.dim('q', 2)}) + ({call.dim('output', 2)}))"
    )
    work = tidy(f"({call.dim('q')}) * ({keys}) // ({call.batch}) * ({width})")
    held = tidy(f"(({call.dim('q')}) + ({keys})) * ({width})")
    return replace(
        facts,
        rounds=tuple(rounds),
        thinned=None,
        work=work,
        flops=0,  # a mask saves a share of them that depends on the tables
        bytes=tidy(f"({held}) * {bits_of(call.args['q'].dtype) // 8}"),
        run_seconds=_plain(f"({work}) * 2e-08"),
        check_seconds=_plain(f"({work}) * 3e-10 + ({held}) * 3e-08"),
    )
