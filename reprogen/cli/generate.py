"""Write one script for each Relax-function/PrimFunc pair."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..harness.command import at_least
from ..harness.spec import variable_values
from ..model import DEFAULT_TARGET
from .common import add_input_shape, add_sampler, chosen_sampler, printable, progress


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="INPUT",
        help="TVMScript or other Python (it is executed), FILE.py:NAME, TVM's JSON, .onnx, .pt2, a MetaSchedule database, or - for standard input; default: a built-in Llama-7B layer",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("generated"),
        metavar="DIR",
        help="default: generated",
    )
    add("--target", default=DEFAULT_TARGET, metavar="TAG", help="default: %(default)s")
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only scripts of such names",
    )
    add(
        "--var",
        type=variable_values,
        action="append",
        default=[],
        metavar="n=1,32,128",
        help="the values of a dynamic variable",
    )
    add_sampler(parser)
    add_input_shape(parser)
    add(
        "--store-schedule",
        type=_named,
        action="append",
        default=[],
        metavar="NAME=FILE.py:FUNCTION",
        help="carry a function of a Schedule in the scripts",
    )
    add(
        "--schedule",
        default="dlight",
        metavar="NAME",
        help="the scripts' default; default: dlight",
    )
    add(
        "--inputs",
        metavar="FILE.npz",
        help="real values, named as the kernel's parameters",
    )
    add("--reference", metavar="FILE.py:NAME", help="a NumPy function to check against")
    add(
        "--database",
        action="append",
        default=[],
        metavar="DIR",
        help="store each kernel's best record as the schedule tuned; repeat for a union",
    )
    add(
        "--ordered",
        action="store_true",
        help="take the first database that has the kernel",
    )
    add(
        "--top-k",
        type=at_least(1, int),
        default=1,
        metavar="K",
        help="store the best K records",
    )
    add(
        "--equality",
        default="structural",
        choices=["structural", "ignore-tensor", "anchor-block"],
    )
    add(
        "--failed",
        action="store_true",
        help="with a database as INPUT: its failed records",
    )
    add("--model-name", metavar="NAME", help="default: the input's file name")
    add(
        "--template-dir",
        type=Path,
        metavar="DIR",
        help="templates that replace the built-in ones",
    )
    add(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if DIR is not up to date",
    )
    add("--force", action="store_true", help="overwrite edited scripts and other files")


def _named(text: str) -> tuple[str, str]:
    name, equals, function = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r}: give NAME=FILE.py:FUNCTION")
    return name, function


def run(options: argparse.Namespace) -> int:
    from ..api.generation import database_inventory, plan_scripts, take_inventory
    from ..api.public import make_settings, open_databases
    from ..tuning.workloads import Databases

    with progress() as say:
        say("importing TVM")
        settings = make_settings(
            options.target,
            dict(options.var),
            options.inputs,
            options.reference,
            dict(options.store_schedule),
            options.schedule,
            chosen_sampler(options),
            Databases(
                open_databases(options.database, options.equality),
                options.ordered,
                options.top_k,
            ),
        )
        alone = options.sources[0] if len(options.sources) == 1 else None
        inventory = database_inventory(
            alone, settings, options.failed, options.model_name
        ) or take_inventory(
            options.sources or [None],
            dict(options.input_shape),
            options.model_name,
            say,
        )
        paths, plan = plan_scripts(
            inventory, options.output, settings, options.only, options.template_dir, say
        )
    if options.check:
        for path in plan.write:
            print(f"{'differs' if path.exists() else 'missing'}: {path}")
        for path in plan.remove:
            print(f"stale: {path}")
    else:
        plan.apply(options.force)
    for omission in inventory.omissions:
        print(f"no script for {printable(omission)}")
    count = f"{len(paths)} script{'s' * (len(paths) != 1)} in {options.output}"
    outdated = options.check and bool(plan.write or plan.remove)
    if options.check:
        print(
            f"{count}: "
            + (
                "out of date. Run this again without --check."
                if outdated
                else "up to date"
            )
        )
    else:
        written = sum(path in plan.write for path in paths)
        print(
            f"{count}: {written} written, {len(paths) - written} unchanged, {len(plan.remove)} stale removed"
        )
    return int(outdated or any(omission.failed for omission in inventory.omissions))
