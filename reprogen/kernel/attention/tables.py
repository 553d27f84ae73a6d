"""The kernels of TVM's paged KV cache, known by their names and parameters.

Their tables have to agree with one another, which no analysis of ranges can see. So valid ones
are written out here: a batch of sequences of nearly equal length.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from dataclasses import dataclass, replace
from enum import Enum

from ...model.analysis import EXACT, RANDOM, CaseAnalysis, Round
from ...model.formulas import Dim
from ...model.reproducer import Arg, Case
from ..text.formulas import tidy
from ..text.syntax import Function, expression

_PAGES = "pages page_indptr page_values length_info k_rope_pos_offset q_rope_position"
_SCALARS = "rotary_mode rope_scale rope_theta sm_scale"
# The tree kernels read a whole tile of rows of tree_order, however few the queries are. That is
# past its end, but the cache hands them a view of a larger buffer, and so these tables have room.
_SPARE_NODES = 64
_RTOLS = {"float16": 0.01, "bfloat16": 0.06}
_RTOL_OF_WIDER_TYPES = 0.002  # the card's fast sine sets this


class Kind(Enum):
    """Each with a part of its kernel's name, and its parameters."""

    DECODE = "batch_decode_paged_kv", f"q {_PAGES} output lse {_SCALARS}"
    PREFILL = (
        "batch_prefill_paged_kv",
        f"q q_indptr {_PAGES} output lse causal {_SCALARS}",
    )
    RAGGED = (
        "batch_prefill_ragged_kv",
        f"q q_indptr k v kv_indptr q_rope_position k_rope_pos_offset output lse causal {_SCALARS}",
    )
    TREE = (
        "batch_tree_attn",
        f"q q_indptr k v kv_indptr q_rope_position tree_order_indptr tree_order output lse {_SCALARS}",
    )
    PAGED_TREE = (
        "tree_attn_paged_kv",
        f"q q_indptr {_PAGES} output lse {_SCALARS} tree_order_indptr tree_order",
    )
    COMPACTION = (
        "compact_kv_copy",
        "pages copy_length_indptr copy_src_dst_pos batch_size",
    )

    @property
    def name_part(self) -> str:
        return self.value[0]

    @property
    def parameters(self) -> list[str]:
        return self.value[1].split()


# Some of the kernels have other names for the same things.
_SYNONYMS = {
    "Q": "q",
    "page_table_indptr": "page_indptr",
    "page_table_values": "page_values",
    "mn_indptr": "tree_order_indptr",
    "mask": "tree_order",
}


@dataclass(frozen=True)
class CacheCall:
    kind: Kind
    args: dict[str, Arg]
    """By the names in `kind`."""
    own_names: dict[str, str]
    """For each of those, the kernel's."""

    def dim(self, name: str, axis: int = 0) -> Dim:
        return (self.args[name].shape or ())[axis]

    @property
    def batch(self) -> Dim:
        indptr = next(name for name in self.args if name.endswith("indptr"))
        size = self.dim(indptr)
        if isinstance(size, str) and size.endswith(" + 1"):
            return size.removesuffix(" + 1")
        return tidy(f"{size} - 1")

    @property
    def slides(self) -> bool:
        """Whether each sequence has a sliding window, and tokens that stay in sight."""
        return (
            "length_info" in self.args
            and len(self.args["length_info"].shape or ()) == 2
        )


def cache_call(function: Function, case: Case) -> CacheCall | None:
    own = [param.name for param in function.params]
    names = [_SYNONYMS.get(name, name) for name in own]
    for kind in Kind:
        if kind.name_part in function.node.name and names == kind.parameters:
            args = dict(zip(names, case.args, strict=True))
            return CacheCall(kind, args, dict(zip(names, own, strict=True)))
    return None


def tables(function: Function, case: Case, supplied: Container[str]) -> dict[str, str]:
    """NumPy expressions, by the kernel's names. None is made up beside one that is given."""
    if not (call := cache_call(function, case)):
        return {}
    batch = f"({call.batch})"

    def split(total: Dim) -> str:
        return f"np.arange({batch} + 1) * ({total}) // {batch}"

    if call.kind is Kind.COMPACTION:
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
    # An export takes a draw that starts with RNG for one whose order doesn't matter.
    made = {
        name: re.sub(r"^RNG.*", r"np.array(\g<0>)", draw) for name, draw in made.items()
    }
    own = {
        call.own_names[name]: _plain(draw)
        for name, draw in made.items()
        if name in call.args
    }
    return {} if any(name in supplied for name in own) else own


def limits(function: Function, case: Case, supplied: Container[str]) -> list[str]:
    """Under which those tables are valid, and each query has a key to attend to."""
    if not (call := cache_call(function, case)) or not tables(function, case, supplied):
        return []
    return [_plain(each) for each in _limits(call)]


def _plain(formula: str) -> str:
    return ast.unparse(expression(formula))


def _limits(call: CacheCall) -> list[str]:
    batch = f"({call.batch})"
    found = [f"{batch} >= 1"]
    if call.kind is Kind.COMPACTION:
        room = f"({call.dim('pages')}) * ({call.dim('pages', 3)})"
        return [*found, f"2 * ({call.dim('copy_src_dst_pos', 1)}) <= {room}"]
    queries = f"({call.dim('q')})"
    found.append(f"{queries} >= {batch}")
    if "tree_order" in call.args:
        found.append(f"{call.dim('tree_order')} >= {queries} + {_SPARE_NODES}")
    if call.kind is Kind.TREE:
        found.append(f"{call.dim('k')} == {queries}")
    elif call.kind is Kind.RAGGED:
        found.append(f"({call.dim('k')}) // {batch} > ({queries} - 1) // {batch}")
    else:
        pages = f"({call.dim('page_values')})"
        # Pages that no sequence uses would only take room.
        found.append(f"{call.dim('pages')} <= 2 * {pages}")
        full = f"({pages} // {batch} - 1) * ({call.dim('pages', 3)})"
        found.append(f"{full} >= ({queries} - 1) // {batch}")
    return found


def with_tables(
    call: CacheCall, facts: CaseAnalysis, made: dict[str, str]
) -> CaseAnalysis:
    """`facts` with the tables in its rounds, and with attention's own tolerance and cost."""
    exact, random = facts.rounds[:2]
    random = replace(random, draws=random.draws | made)
    if call.kind is Kind.COMPACTION:
        return replace(facts, rounds=(exact, random))

    rtol = _RTOLS.get(call.args["q"].dtype, _RTOL_OF_WIDER_TYPES)
    rounds = [Round(EXACT, rtol, exact.draws), Round(RANDOM, rtol, random.draws)]
    if made:
        rounds.append(
            Round("peaked", rtol, {call.own_names["q"]: "RNG.uniform(-8, 8, COUNT)"})
        )
    for flag in ("causal", "rotary_mode"):
        if made and flag in call.args and "tree_order" not in call.args:
            value = int(not call.args[flag].value)
            rounds.append(Round(f"{flag}={value}", rtol, {flag: value}))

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
        bytes=tidy(f"({held}) * {2 if '16' in call.args['q'].dtype else 4}"),
        run_seconds=_plain(f"({work}) * 2e-08"),
        check_seconds=_plain(f"({work}) * 3e-10 + ({held}) * 3e-08"),
    )
