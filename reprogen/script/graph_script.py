"""A module with its arrays as a script, which names them, and back."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..harness.helpers.relax import fetch
from ..kernel.text.digest import module_hash
from ..model.failure import Cause, Failure
from ..model.finding import Kind
from ..model.graph import (
    Array,
    Call,
    Graph,
    GraphReproducer,
    Node,
    Tolerance,
    is_ones,
    ones,
    wrong_result,
)
from ..model.reproducer import Pair, Script, StoredCall, StoredModule
from ..model.result import Stage
from ..model.target import LLVM, Target
from ..system.errors import ReprogenError, describe
from .render import Renderer
from .seal import unsealed
from .supplied import is_numpys, pack_arrays, supplied_arrays


def graph_files(case: GraphReproducer, name: str) -> dict[str, str | bytes]:
    """The script called `name`, and the file of its arrays if they are large."""
    script, beside = script_of(case, name)
    return {name: Renderer().render(script), **beside}


def as_users_own(files: Mapping[str, str | bytes]) -> dict[str, str | bytes]:
    """With no seal on the script, so that nothing replaces it."""
    return {n: unsealed(c) if isinstance(c, str) else c for n, c in files.items()}


def script_of(case: GraphReproducer, name: str) -> tuple[Script, dict[str, bytes]]:
    module, arrays = stored_module(case)
    stored, beside = (
        pack_arrays(arrays, name, case.is_private) if arrays else (None, {})
    )
    if case.failure.is_wrong_result:
        failure = Failure(Stage.CHECK, Cause((), case.failure.text))
    else:  # with a call, it may have come as the module was built or as it ran
        failure = Failure(None if case.call else Stage.BUILD, case.failure)
    script = Script(
        pair=Pair(case.kind.value, None, case.name, case.graph.text, cases=()),
        func_hash=module_hash(case.graph.text),
        samples=({},),
        target=case.call.target if case.call else LLVM,
        schedule="none",
        pass_context=case.pass_context,
        inputs=stored,
        recorded_tvm=case.recorded_tvm,
        expected_failure=failure,
        module=module,
    )
    return script, beside


def stored_module(case: GraphReproducer) -> tuple[StoredModule, dict[str, Array]]:
    """It names the arrays, which come with it. Equal ones come once."""
    arrays: dict[str, Array] = {}
    names: dict[object, str] = {}

    def named(value: Any, role: str) -> Any:
        if isinstance(value, list):
            return [named(each, role) for each in value]
        if not isinstance(value, np.ndarray):
            return value
        if is_ones(value):
            return {"ones": list(value.shape), "dtype": value.dtype.name}
        key = value.dtype.name, value.shape, hashlib.sha1(value.tobytes()).digest()
        if key not in names:
            count = sum(name.startswith(role) for name in arrays)
            names[key] = f"{role}_{count}"
            arrays[names[key]] = value
        return names[key]

    node, call = case.node, None
    if case.call:
        call = StoredCall(
            function=case.call.function,
            inputs=named(list(case.call.inputs), "input"),
            expected=named(list(case.call.expected), "expected"),
            lowering=list(case.call.lowering),
            rtol=case.call.tolerance.rtol,
            spare=case.call.tolerance.spare,
            checks_types=case.call.tolerance.checks_types,
        )
    module = StoredModule(
        call=call,
        weights=named(list(node.weights), "constant") if node else [],
        node_inputs=named(list(node.inputs), "input") if node else [],
        constants=named(list(case.graph.constants), "constant"),
        dtypes={k: v.dtype.name for k, v in arrays.items() if not is_numpys(v.dtype)},
        the_pass=case.the_pass,
        pass_target=case.target and str(case.target),
        framework=node.framework if node else None,
        node=node.source if node else None,
    )
    return module, arrays


def graph_of(script: Script, path: Path) -> GraphReproducer:
    """With the arrays that are stored in the script at `path`, or beside it."""
    module, failure = script.module, script.expected_failure
    assert module
    stored = supplied_arrays(script.inputs, path) if script.inputs else {}
    arrays = {k: v.view(module.dtypes.get(k, v.dtype)) for k, v in stored.items()}

    def values(names: list[Any]) -> tuple[Any, ...]:
        return tuple(
            ones(n["ones"], n["dtype"]) if isinstance(n, dict) else fetch(n, arrays)
            for n in names
        )

    try:
        if not failure or not script.recorded_tvm:
            raise ValueError("it records no failure")
        node = call = None
        if module.node:
            arrays_of_node = values(module.weights), values(module.node_inputs)
            node = Node(str(module.framework), module.node, *arrays_of_node)
        if own := module.call:
            inputs, expected = values(own.inputs), values(own.expected)
            tolerance = Tolerance(own.rtol, own.spare, own.checks_types)
            lowering = tuple(own.lowering)
            call = Call(
                own.function, inputs, expected, tolerance, lowering, script.target
            )
        is_wrong = failure.stage is Stage.CHECK
        return GraphReproducer(
            kind=Kind(script.pair.model_name),
            name=script.pair.prim_func,
            graph=Graph(script.pair.kernel, values(module.constants)),
            failure=wrong_result(failure.cause.text) if is_wrong else failure.cause,
            recorded_tvm=script.recorded_tvm,
            the_pass=module.the_pass,
            pass_context=script.pass_context,
            target=Target(module.pass_target) if module.pass_target else None,
            node=node,
            call=call,
            is_private=script.is_private,
        )
    except (LookupError, TypeError, ValueError) as error:
        raise ReprogenError(
            f"{path}: the script is damaged ({describe(error)}). Make it again."
        ) from None
