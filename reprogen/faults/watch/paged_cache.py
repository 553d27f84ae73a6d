"""The paged KV cache calls its kernels from C++, so they are wrapped where it is made."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ...frontend.extract.adapter import graphs_of, kind, walk
from .tally import Tally

_CREATE = "vm.builtin.paged_attention_kv_cache_create"


@contextlib.contextmanager
def watching_paged_caches(
    running: Callable[[], tuple[Any, Tally] | None],
    watched: Callable[[Tally, str, Any], Any],
) -> Iterator[None]:
    """`running` gives the module whose function is running. `watched` wraps a kernel."""
    import tvm_ffi

    def wrapped(value: Any, passed: Any, tally: Tally) -> Any:
        if kind(passed) == "Tuple" and kind(value) == "Array":
            parts = zip(value, passed.fields, strict=True)
            return tvm_ffi.Array([wrapped(*part, tally) for part in parts])
        if kind(passed) == "GlobalVar" and str(passed.name_hint) in tally.by_name:
            return watched(tally, str(passed.name_hint), value)
        return value

    def create_watched(*args: Any) -> Any:
        # A function has no name by now, but its place among the arguments has one.
        if (now := running()) and len(passed := _arguments(now[0])) == len(args):
            args = tuple(
                wrapped(*each, now[1]) for each in zip(args, passed, strict=True)
            )
        return create(*args)

    create = tvm_ffi.get_global_func(_CREATE)
    tvm_ffi.register_global_func(_CREATE, create_watched, override=True)
    try:
        yield
    finally:
        tvm_ffi.register_global_func(_CREATE, create, override=True)


def _arguments(module: Any) -> list[Any]:
    """Of the module's call that makes a cache, with variables looked up."""
    for _, function in graphs_of(module):
        bound = {}
        for node in walk(function):
            if hasattr(node, "var"):
                bound[node.var.__chandle__()] = node.value
            elif (
                kind(node) == "Call"
                and getattr(node.op, "global_symbol", "") == _CREATE
            ):
                return [bound.get(arg.__chandle__(), arg) for arg in node.args]
    return []
