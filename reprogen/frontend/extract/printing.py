"""A PrimFunc, with the PrimFuncs that it calls, as portable TVMScript."""

from __future__ import annotations

import json
import re
from typing import Any

from ...kernel.ir.reader import read_kernel
from ...kernel.text.portable import portable
from ...kernel.text.syntax import identifier
from .adapter import as_tvmscript

_MARK = 1 << 20  # an alignment that no kernel has


class Printer:
    def __init__(self, module: Any) -> None:
        import tvm

        members = {
            str(var.name_hint): (var, func) for var, func in module.functions_items()
        }
        self.functions = {
            n: members[n]
            for n in sorted(members)
            if isinstance(members[n][1], tvm.tirx.PrimFunc)
        }
        self._callees = {
            name: _callees(func) & set(self.functions) - {name}
            for name, (_, func) in self.functions.items()
        }
        self._texts: dict[str, str] = {}

    def helpers(self) -> set[str]:
        """Private PrimFuncs that another calls: they travel in its script."""
        called = set().union(*self._callees.values())
        return {
            name
            for name in called
            if "global_symbol" not in self.functions[name][1].attrs
        }

    def has_calls(self) -> bool:
        return any(self._callees.values())

    def kernel(self, name: str) -> str:
        if name not in self._texts:
            subject = self._subject(name)
            try:
                text = _print(subject, identifier(name))
            except SyntaxError:
                text = None
            if text is None or re.search(r"\b(range|Module)(: T\.| = T\.)", text):
                text = _print(_with_safe_names(subject), identifier(name))
            self._texts[name] = text
        return self._texts[name]

    def _subject(self, name: str) -> Any:
        import tvm

        needed = [name]
        for each in needed:
            needed += sorted(self._callees[each] - set(needed))
        members = {}
        for each in needed:
            var, func = self.functions[each]
            symbol = identifier(each)
            if str(func.attrs.get("global_symbol", symbol)) != symbol:
                func = func.with_attr("global_symbol", symbol)
            members[var] = func
        if len(members) == 1:
            return func
        safe = all(each == identifier(each) for each in needed)
        return (
            tvm.IRModule(members) if safe else _with_safe_names(tvm.IRModule(members))
        )


def _print(subject: Any, entry: str) -> str:
    if not read_kernel(text := portable(as_tvmscript(subject), entry)).is_tirx:
        return text
    marked = as_tvmscript(_with_marked_arrays(subject))
    return portable(marked.replace(f", align={_MARK}", ""), entry)


def _with_marked_arrays(subject: Any) -> Any:
    """The printer takes any TIRx buffer of one element for a thread's own variable.

    An argument or a shared one would come back as another kernel. An odd alignment stops that.
    """
    import tvm

    graph = json.loads(tvm.ir.save_json(subject))
    nodes = graph["nodes"]
    for fields in (node["data"] for node in nodes if "Buffer" in node["type"]):
        if fields.get("data_alignment") == 64:
            scope = fields.get("storage_scope")
            if scope is None or nodes[scope]["data"] != "local":
                fields["data_alignment"] = _MARK
    return tvm.ir.load_json(json.dumps(graph))


def _callees(func: Any) -> set[str]:
    import tvm
    import tvm_ffi

    names = set()

    def note(node: Any) -> None:
        if isinstance(getattr(node, "op", None), tvm.ir.GlobalVar):
            names.add(str(node.op.name_hint))

    if hasattr(tvm.tirx, "stmt_functor"):
        tvm.tirx.stmt_functor.post_order_visit(func.body, note)
    else:
        tvm_ffi.structural_walk(func.body, [(tvm.ir.Call, note)])
    return names


def _with_safe_names(subject: Any) -> Any:
    """The printer writes a variable called ``lambda`` or ``1x`` as it is."""
    import tvm

    graph = json.loads(tvm.ir.save_json(subject))
    nodes = graph["nodes"]
    renamed: list[dict[str, str]] = []
    for node in nodes:
        if re.search(r"\.(Var|SizeVar|GlobalVar|Buffer)$", node["type"]):
            field = "name" if "name" in node["data"] else "name_hint"
            name = nodes[node["data"][field]]["data"]
            node["data"][field] = len(nodes) + len(renamed)
            renamed.append({"type": "ffi.String", "data": identifier(name)})
    nodes += renamed
    return tvm.ir.load_json(json.dumps(graph))
