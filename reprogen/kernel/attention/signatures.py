"""Which of the paged cache's kernels a kernel is, by the types and shapes of its parameters."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ...model.formulas import Dim
from ...model.reproducer import Arg, Case
from ..ir.dtypes import is_float
from ..ir.formulas import read_formula, tidy
from ..ir.linear import Linear, linear
from ..ir.tree import Kernel, Parameter

_PAGES = "pages page_indptr page_values length_info k_rope_pos_offset q_rope_position"
_RAGGED = "q q_indptr k v kv_indptr q_rope_position"
_TREE = "tree_order_indptr tree_order"
_SCALARS = "rotary_mode rope_scale rope_theta sm_scale"


class CacheKernel(Enum):
    """Each with the roles of its parameters. Tensors keep their order, and so do scalars."""

    DECODE = f"q {_PAGES} output lse {_SCALARS}"
    PREFILL = f"q q_indptr {_PAGES} output lse causal {_SCALARS}"
    RAGGED = f"{_RAGGED} k_rope_pos_offset output lse causal {_SCALARS}"
    TREE = f"{_RAGGED} {_TREE} output lse {_SCALARS}"
    PAGED_TREE = f"q q_indptr {_PAGES} output lse {_TREE} {_SCALARS}"
    COMPACTION = "pages copy_length_indptr copy_src_dst_pos batch_size"


# The shapes that each tensor may have. A name stands for the same size wherever it is.
_SHAPES: dict[str, list[tuple[Dim, ...]]] = {
    "q": [("rows", "heads", "width")],
    "k": [("keys", "key_heads", "width")],
    "v": [("keys", "key_heads", "value_width")],
    "pages": [("pages", 2, "key_heads", "page_size", "width")],
    "output": [("rows", "heads", "value_width")],
    "lse": [("rows", "heads")],
    "q_indptr": [("batch + 1",)],
    "kv_indptr": [("batch + 1",)],
    "page_indptr": [("batch + 1",)],
    "tree_order_indptr": [("batch + 1",)],
    "copy_length_indptr": [("batch + 1",)],
    "page_values": [("used_pages",)],
    "length_info": [("batch",), (3, "batch")],
    "k_rope_pos_offset": [("batch",)],
    "q_rope_position": [("rows",)],
    "tree_order": [("nodes", 2)],
    "copy_src_dst_pos": [(2, "copies")],
}
_FLOATS = {"q", "k", "v", "pages", "output", "lse", *_SCALARS.split()[1:]}


@dataclass(frozen=True)
class CacheCall:
    kind: CacheKernel
    args: dict[str, Arg]
    """By role, in the kernel's order."""
    own_names: dict[str, str]
    """For each role, the kernel's parameter."""

    def dim(self, role: str, axis: int = 0) -> Dim:
        return (self.args[role].shape or ())[axis]

    @property
    def batch(self) -> Dim:
        indptr = next(role for role in self.args if role.endswith("indptr"))
        return tidy(str(linear(read_formula(self.dim(indptr))) - 1))

    @property
    def slides(self) -> bool:
        """Whether each sequence has a sliding window, and tokens that stay in sight."""
        lengths = self.args.get("length_info")
        return bool(lengths and len(lengths.shape or ()) == 2)


def cache_call(kernel: Kernel, case: Case) -> CacheCall | None:
    for kind in CacheKernel:
        if roles := _roles(kernel, kind):
            args = dict(zip(roles, case.args, strict=True))
            return CacheCall(kind, args, dict(zip(roles, kernel.names, strict=True)))
    return None


def looks_like_attention(kernel: Kernel) -> bool:
    """Whether it has queries, an output, a log-sum-exp and tables, whatever else it has."""
    tensors = [each for each in kernel.parameters if each.shape]
    floats = [each.shape or () for each in tensors if is_float(each.dtype)]
    rows = [shape[:2] for shape in floats if len(shape) == 3]
    has_lse = any(rows.count(shape) >= 2 for shape in floats if len(shape) == 2)
    return has_lse and len(tensors) - len(floats) >= 2


def _roles(kernel: Kernel, kind: CacheKernel) -> list[str] | None:
    """One for each parameter, if it is a kernel of that kind."""
    wanted = kind.value.split()
    tensors = [role for role in wanted if role in _SHAPES]
    scalars = [role for role in wanted if role not in _SHAPES]
    roles: list[str] = []
    sizes: dict[object, Linear] = {None: Linear()}
    for parameter in kernel.parameters:
        left = scalars if parameter.shape is None else tensors
        if not left or not _fits(parameter, role := left.pop(0), sizes):
            return None
        roles.append(role)
    return roles if len(roles) == len(wanted) else None


def _fits(parameter: Parameter, role: str, sizes: dict[object, Linear]) -> bool:
    """`sizes` has what the names in _SHAPES have stood for so far, and gets the new ones."""
    if not (is_float(parameter.dtype) if role in _FLOATS else "int" in parameter.dtype):
        return False
    if parameter.shape is None:
        return True
    shapes = [each for each in _SHAPES[role] if len(each) == len(parameter.shape)]
    for wanted, dim in zip(shapes[0] if shapes else (), parameter.shape, strict=False):
        form = linear(read_formula(wanted))
        own = linear(dim) - form.constant
        # A plain number has no name, and leaves nothing once it is taken away.
        if own != sizes.setdefault(next(iter(form.terms), None), own):
            return False
    return bool(shapes)
