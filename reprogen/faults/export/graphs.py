"""A module script as a few plain TVM calls, or as a test."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.isolation import cause_in, exception_in, run_program
from ...harness.helpers.private import without_values
from ...kernel.text.syntax import identifier
from ...model.graph import WRONG_RESULT, Call, GraphReproducer, Input
from ...model.options import RunOptions
from ...script.graph_script import stored_module
from ...script.ownership import values_named_by
from ...script.render import Renderer
from ...system.errors import ReprogenError, headline, printable
from .closeness import Closeness, closeness
from .formats import Exported, Format
from .inline import inline, loaded, needs_private_file, require_small


def export_graph(
    path: Path, case: GraphReproducer, form: Format, python: str | None
) -> Exported:
    """The statements are run first, to see that they do what the script does."""
    if form not in (Format.MINIMAL, Format.PYTEST):
        raise ReprogenError(
            f"{path}: it holds a Relax module and no one kernel. "
            "Choose --format minimal or pytest."
        )
    call, private = case.call, values_named_by(path).file if case.is_private else None
    values = {
        "case": case,
        "module": _as_python(case.graph.text),
        "closeness": call and _closeness(call),
        "arguments": _arguments(call.inputs if call else (), "inputs"),
        **(_from_the_private_file(case) if private else _written_out(case, path)),
    }

    def render(archive: object) -> str:
        return Renderer().render_plain(
            "graph_minimal.py.j2", archive=archive and str(archive), **values
        )

    program = render(private)
    with Pool(python=python) as pool:
        timeout = RunOptions().timeout
        failure = failure_of_graph(case, pool, timeout)
        result = run_program(
            render(private and path.resolve().with_name(private)), pool, timeout
        )
    is_wrong = failure and WRONG_RESULT in failure.phrases
    is_assertion = exception_in(result) == "AssertionError"
    if not (is_assertion if is_wrong else cause_in(result) == failure):
        raise ReprogenError(
            f"{path}: the script gives {failure or 'no failure'}, but its plain form "
            f"gives {headline(result.error) or 'no failure'}. Attach the script itself."
        )
    same = (
        f"it fails the same way: {failure}"
        if failure
        else "it passes, as the script does"
    )
    text = _as_test(program, case) if form is Format.PYTEST else program
    if private:
        return Exported(
            text, [f"confirmed: {without_values(same)}", needs_private_file(private)]
        )
    return Exported(text, [f"confirmed: {same}"])


def _written_out(case: GraphReproducer, path: Path) -> dict[str, object]:
    weights, call = case.node.weights if case.node else case.graph.constants, case.call
    require_small([*weights, *(call.inputs + call.expected if call else ())], path)
    return {
        "weights": inline(list(weights)),
        "inputs": call and inline(list(call.inputs)),
        "expected": call and inline(list(call.expected)),
    }


def _from_the_private_file(case: GraphReproducer) -> dict[str, object]:
    module, arrays = stored_module(case)
    dtypes = {name: array.dtype.name for name, array in arrays.items()}
    return {
        "weights": loaded(module.weights if case.node else module.constants, dtypes),
        "inputs": loaded(module.call and module.call.inputs, dtypes),
        "expected": loaded(module.call and module.call.expected, dtypes),
    }


def _as_python(module: str) -> str:
    lines = (line for line in module.splitlines() if not line.startswith("# from "))
    return re.sub(r"metadata\[[^\]]+\]", "constants", "\n".join(lines).strip())


def _arguments(values: Sequence[Input], name: str) -> str:
    spelled = []
    for number, value in enumerate(values):
        own = f"{name}[{number}]"
        if isinstance(value, list):
            spelled.append(f"[{_arguments(value, own)}]")
        elif isinstance(value, tuple):
            spelled.append(f"tvm_ffi.Shape({own})")
        else:
            spelled.append(
                f"tvm.runtime.tensor({own})" if hasattr(value, "shape") else own
            )
    return ", ".join(spelled)


def _closeness(call: Call) -> Closeness:
    dtypes = [each.dtype.name for each in call.expected]
    return closeness([call.tolerance.rtol] * len(dtypes), dtypes)


def _as_test(program: str, case: GraphReproducer) -> str:
    imports, _, body = program.partition("\n\n\n")
    history = f"Under TVM {case.recorded_tvm.tvm} it failed with: {case.failure}"
    return Renderer().render_plain(
        "graph_pytest.py.j2",
        imports=imports,
        name=identifier(f"test_{case.name}"),
        history=printable(history),
        body=textwrap.indent(body, "    "),
    )
