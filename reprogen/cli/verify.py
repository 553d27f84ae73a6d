"""Import, compile and run a model, and write a report for each step that fails or is wrong."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from . import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=".onnx, .pt2, or a Relax module as for generate")
    add("--inputs", metavar="FILE.npz", help="named as the model's; default: seeded")
    add("--expected", metavar="FILE.npz", help="the outputs; default: its framework's")
    add("--target", help="default: llvm, or cuda with --emulate")
    options.add_emulate(parser)
    options.add_python(parser)
    add("--function", metavar="NAME", help="of a Relax module; default: main")
    options.add_input_shape(parser)
    options.add_findings(parser, Path("findings"))


def run(given: argparse.Namespace) -> int:
    from ..engine import Pool

    with Pool(python=given.python) as pool, output.progress() as say:
        from ..faults.verify.program import Program, UnverifiableError
        from ..faults.verify.verifying import named_arrays, verify_program

        program = Program(
            given.model,
            given.target or ("cuda" if given.emulate else "llvm"),
            given.function,
            dict(given.input_shape),
            named_arrays(given.inputs),
            named_arrays(given.expected),
        )
        say("compiling, running and comparing")
        try:
            outcome = verify_program(program, pool, options.finding_options(given))
        except UnverifiableError as error:
            output.print_lines([f"reprogen: {error}"], sys.stderr)
            return 125
    lines = [*outcome.notes, *outcome.lines]
    output.print_lines(lines, output.report_stream(given.json))
    output.write_json(given.json, outcome.verification.as_json)
    if outcome.interrupted:
        return 130
    return 0 if outcome.verification.passed else 1
