"""A module script as a few plain TVM calls, or as a test."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...engine import Pool
from ...engine.graphs import failure_of_graph
from ...engine.isolation import ChildEnd, cause_in, exception_in, run_program
from ...frontend.sources.imports import ONNX
from ...harness.comparing import typical_size
from ...kernel.text.syntax import identifier
from ...model.failure import Cause
from ...model.graph import Call, GraphReproducer, Input
from ...model.options import RunOptions
from ...model.text_enum import TextEnum
from ...script.graph_script import stored_module
from ...script.ownership import values_named_by
from ...script.render import Renderer
from ...script.supplied import global_names_in
from ...system.errors import ReprogenError, headline, printable
from ..diagnose.evaluator import PLAIN_LOWERING
from ..diagnose.recheck import lowering_before_the_pass
from .closeness import atol_of, rtol_after_rounding
from .formats import Exported, Format, with_its_place
from .inline import are_small, inline, loaded, needs_private_file, require_small

_IMPORTS = {
    "TypeVar": "from __future__ import annotations\nfrom typing import TypeVar",
    "json": "import json",
    "np": "import numpy as np",
    "onnxruntime": "import onnxruntime",
    "tvm": "import tvm",
    "tvm_ffi": "import tvm_ffi",
    "I": "from tvm.script import ir as I",
    "R": "from tvm.script import relax as R",
    "T": "from tvm.script import tirx as T",
}


class Judge(TextEnum):
    """Where a program gets its expected values."""

    STORED = "stored"
    BEFORE = "before"
    """The module before the pass."""
    TORCH = "torch"
    RUNTIME = "onnxruntime"
    REFERENCE = "onnx.reference"


@dataclass(frozen=True)
class GraphProgram:
    """What the template fills in. The arrays are Python."""

    case: GraphReproducer
    weights: str
    inputs: str
    expected: str
    archive: str | None = None
    """The file of private values that it reads."""
    judge: Judge | None = None
    uses_default_pipeline: bool = False

    @property
    def module(self) -> str:
        lines = self.case.graph.text.splitlines()
        text = "\n".join(line for line in lines if not line.startswith("# from "))
        return re.sub(r"metadata\[[^\]]+\]", "constants", text.strip())

    @property
    def own_code(self) -> tuple[list[str], str]:
        """Of the node or the pass: its imports, which go to the top, and the rest."""
        source = self.case.node.source if self.case.node else self.case.the_pass or ""
        imports = []
        for each in ast.parse(source).body:
            if isinstance(each, ast.Import | ast.ImportFrom):
                imports.append(ast.get_source_segment(source, each) or "")
        for line in imports:
            source = re.sub(rf"(?m)^{re.escape(line)}\n", "", source, count=1)
        return imports, source.strip()

    @property
    def device(self) -> str:
        return "tvm.cpu()" if self._call.target.is_cpu else "tvm.cuda()"

    @property
    def arguments(self) -> str:
        device = "" if self._call.target.is_cpu else f", {self.device}"
        return _arguments(self._call.inputs, "inputs", device)

    @property
    def has_one_output(self) -> bool:
        """As opposed to a tuple, even of one."""
        if self.case.graph.is_json:
            return len(self._call.expected) == 1
        head = rf"def {re.escape(self._call.function)}\(.*\) -> R\.Tuple"
        return not re.search(head, self.case.graph.text)

    @property
    def lowering_before(self) -> list[str]:
        return lowering_before_the_pass(self.case)

    @property
    def tolerances(self) -> Iterator[tuple[float, str]]:
        """For each output, its rtol and its atol."""
        for want in self._call.expected:
            rtol = rtol_after_rounding(self._call.tolerance.rtol, want.dtype.name)
            yield rtol, f"{rtol * typical_size(want) + atol_of(want.dtype.name):.2g}"

    @property
    def _call(self) -> Call:
        assert self.case.call
        return self.case.call


def export_graph(
    path: Path, case: GraphReproducer, form: Format, pool: Pool
) -> Exported:
    """The statements are run first, to see that they do what the script does."""
    if form not in (Format.MINIMAL, Format.PYTEST):
        raise ReprogenError(
            f"{path}: it holds a Relax module and no one kernel. "
            "Choose --format minimal or pytest."
        )
    failure = failure_of_graph(case, pool, RunOptions().timeout)
    program, seen = _confirmed(path, case, failure, pool)
    text = _as_test(program) if form is Format.PYTEST else _as_program(program)
    if failure and program.archive:
        failure = failure.without_numbers()
    same = f"it fails the same way: {failure}"
    notes = [f"confirmed: {same if failure else 'it passes, as the script does'}"]
    notes += [needs_private_file(program.archive)] if program.archive else []
    frames = None if failure and failure.is_wrong_result else seen.frames
    return Exported(
        text, notes, with_its_place(str(failure), frames) if failure else None
    )


def _confirmed(
    path: Path, case: GraphReproducer, failure: Cause | None, pool: Pool
) -> tuple[GraphProgram, ChildEnd]:
    seen = None
    for program in _programs(path, case):
        archive = program.archive and str(path.resolve().with_name(program.archive))
        text = _as_program(replace(program, archive=archive))
        if _agrees(failure, seen := run_program(text, pool, RunOptions().timeout)):
            return program, seen
    if not case.is_private:
        require_small(_arrays_of(case), path)
    what = headline(seen.error if seen else None) or "no failure"
    raise ReprogenError(
        f"{path}: the script gives {failure or 'no failure'}, but its plain form "
        f"gives {what}. Attach the script itself."
    )


def _agrees(failure: Cause | None, seen: ChildEnd) -> bool:
    if failure and failure.is_wrong_result:  # and not an assertion of TVM's own
        is_ours = any("assert_" in frame for frame in seen.frames or ())
        return exception_in(seen) == "AssertionError" and is_ours
    return cause_in(seen) == failure


def _programs(path: Path, case: GraphReproducer) -> Iterator[GraphProgram]:
    """The plainest first. Arrays that are too large to write out are drawn."""
    call, node = case.call, case.node
    is_small = case.is_private or are_small(_arrays_of(case))
    if case.is_private:
        program = _from_the_private_file(case, values_named_by(path).file)
    else:
        weights = node.weights if node else case.graph.constants
        inputs = call.inputs if call else node.inputs if node else ()
        if node and not call and node.framework == ONNX:  # whose text has their types
            inputs = ()
        spelled = (inline(list(each), draws=not is_small) for each in (weights, inputs))
        expected = inline(list(call.expected)) if call and is_small else ""
        program = GraphProgram(case, next(spelled), next(spelled), expected)
    if not call:
        yield program
        return
    is_whole = call.lowering == PLAIN_LOWERING and call.target.is_cpu
    for judge in _judges(case, is_small):
        for uses_default in (True, False) if is_whole else (False,):
            yield replace(program, judge=judge, uses_default_pipeline=uses_default)


def _judges(case: GraphReproducer, is_small: bool) -> list[Judge | None]:
    if case.call and case.call.tolerance.checks_types:
        return [None]
    if is_small:
        return [Judge.STORED]
    if case.node:
        is_onnx = case.node.framework == ONNX
        return [Judge.RUNTIME, Judge.REFERENCE] if is_onnx else [Judge.TORCH]
    return [Judge.BEFORE] if case.the_pass else []


def _arrays_of(case: GraphReproducer) -> list[Input]:
    return [*case.given, *(case.call.expected if case.call else ())]


def _from_the_private_file(case: GraphReproducer, file: str | None) -> GraphProgram:
    module, arrays = stored_module(case)
    dtypes = {name: array.dtype.name for name, array in arrays.items()}
    return GraphProgram(
        case,
        weights=loaded(module.weights if case.node else module.constants, dtypes),
        inputs=loaded(
            module.call.inputs if module.call else module.node_inputs, dtypes
        ),
        expected=loaded(module.call and module.call.expected, dtypes),
        archive=file,
    )


def _arguments(values: Sequence[Input], name: str, device: str) -> str:
    spelled = []
    for number, value in enumerate(values):
        own = f"{name}[{number}]"
        if isinstance(value, list):
            spelled.append(f"[{_arguments(value, own, device)}]")
        elif isinstance(value, tuple):
            spelled.append(f"tvm_ffi.Shape({own})")
        elif hasattr(value, "shape"):
            spelled.append(f"tvm.runtime.tensor({own}{device})")
        else:
            spelled.append(own)
    return ", ".join(spelled)


def _statements(program: GraphProgram) -> tuple[list[str], str]:
    """The imports, and the rest."""
    body = Renderer().render_plain("graph_steps.j2", program=program)
    used = global_names_in(body)
    imports = [line for name, line in _IMPORTS.items() if name in used]
    imports += [line for line in program.own_code[0] if line not in imports]
    imports += ["import onnx.reference"] if program.judge is Judge.REFERENCE else []
    imports.sort(key=lambda line: "__future__" not in line)
    return imports, re.sub(r"\n{3,}", "\n\n", body)


def _as_program(program: GraphProgram) -> str:
    imports, body = _statements(program)
    return Renderer().render_plain("graph_minimal.py.j2", imports=imports, body=body)


def _as_test(program: GraphProgram) -> str:
    case, (imports, body) = program.case, _statements(program)
    failure = case.failure.without_numbers() if case.is_private else case.failure
    return Renderer().render_plain(
        "graph_pytest.py.j2",
        imports=imports,
        name=identifier(f"test_{case.name}"),
        history=printable(
            f"Under TVM {case.recorded_tvm.tvm} it failed with: {failure}"
        ),
        body=textwrap.indent(body, "    "),
    )
