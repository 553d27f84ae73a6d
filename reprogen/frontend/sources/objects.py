"""Loose TVM objects gathered into modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...system.errors import ReprogenError


def is_ir(value: object) -> bool:
    import tvm

    return isinstance(value, tvm.IRModule | tvm.tirx.PrimFunc | tvm.relax.Function)


def as_modules(objects: Mapping[str, Any], label: str) -> list[Any]:
    """One module, and each function that is not part of it as a module of its own.

    A name may end in ``#`` and anything, to keep it apart from a namesake.
    """
    import tvm
    import tvm_ffi

    for value in objects.values():
        if not is_ir(value):
            raise ReprogenError(
                f"{label}: this is a {type(value).__name__}. Give an IRModule, a PrimFunc or "
                "a Relax function."
            )
    modules: dict[str, Any] = {}
    for name, value in objects.items():
        if isinstance(value, tvm.IRModule) and not any(
            map(value.same_as, modules.values())
        ):
            modules[name] = value
    if len(modules) > 1:
        names = list(dict.fromkeys(name.partition("#")[0] for name in modules))
        raise ReprogenError(
            f"{label}: it defines several modules ({', '.join(names)}). Choose one, as in "
            f"{label}:{names[-1]}."
        )
    gathered = list(modules.values())
    members = [
        function for module in gathered for function in module.functions.values()
    ]
    loose: list[tuple[str, Any]] = []
    for key, value in objects.items():
        if isinstance(value, tvm.IRModule) or any(map(value.same_as, members)):
            continue
        name = str(value.attrs.get("global_symbol", "main"))
        name = key.partition("#")[0] if name == "main" else name
        if not any(
            name == seen and tvm_ffi.structural_equal(value, other)
            for seen, other in loose
        ):
            loose.append((name, value))
    gathered += [tvm.IRModule({name: function}) for name, function in loose]
    if not gathered:
        raise ReprogenError(
            f"{label}: it defines no IRModule or PrimFunc. If a function builds the model, "
            f"name it, as in {label}:make_model."
        )
    return gathered
