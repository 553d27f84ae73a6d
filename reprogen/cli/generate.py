"""Write one script for each Relax-function/PrimFunc pair."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.target import DEFAULT_TARGET
from . import options, output
from .values import at_least, named_function

if TYPE_CHECKING:
    from ..generation.inventory import Inventory
    from ..generation.settings import Settings
    from ..script.folder import Plan

_USUAL_FOLDER = Path("generated")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="INPUT",
        help="TVMScript or other Python (it is executed), FILE.py:NAME, TVM's JSON, .onnx, .pt2, a MetaSchedule database, a script to add --inputs or --reference to, or - for standard input; default: a built-in Llama-7B layer",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=_USUAL_FOLDER,
        metavar="DIR",
        help="default: generated; for a script, in place",
    )
    add("--target", default=DEFAULT_TARGET, metavar="TAG", help="default: %(default)s")
    add(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="only scripts of such names",
    )
    options.add_variables(parser, "the sizes of a dynamic variable")
    options.add_sampler(parser)
    options.add_input_shape(parser)
    add(
        "--store-schedule",
        type=named_function,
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
        "--shared-harness",
        action="store_true",
        help="one _harness.py, and short scripts that import it",
    )
    add(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if DIR is not up to date",
    )
    add("--force", action="store_true", help="overwrite edited scripts and other files")


def run(given: argparse.Namespace) -> int:
    from ..generation.amending import amend, script_among
    from ..report.formatting import count_of

    if (script := script_among(given.sources)) and not given.check:
        folder = None if given.output is _USUAL_FOLDER else given.output
        print(f"written  {amend(script, folder, _settings(given), given.force)}")
        return 0
    with output.progress() as say:
        say("importing TVM")
        inventory, paths, plan = _plan(given, say)
    if not given.check:
        plan.apply(given.force)
    output.print_lines(f"no script for {omission}" for omission in inventory.omissions)
    outdated = given.check and bool(plan.write or plan.remove)
    if outdated:
        output.print_lines(
            f"{'differs' if p.exists() else 'missing'}: {p}" for p in plan.write
        )
        output.print_lines(f"stale: {path}" for path in plan.remove)
        state = "out of date. Run this again without --check."
    elif given.check:
        state = "up to date"
    else:
        written = sum(path in plan.write for path in paths)
        state = f"{written} written, {len(paths) - written} unchanged, {len(plan.remove)} stale removed"
    print(f"{count_of(len(paths), 'script')} in {given.output}: {state}")
    return 1 if outdated or any(each.failed for each in inventory.omissions) else 0


def _plan(
    given: argparse.Namespace, say: Callable[[str], None]
) -> tuple[Inventory, list[Path], Plan]:
    from ..generation.inventory import database_inventory, take_inventory
    from ..generation.planning import plan_scripts

    settings = _settings(given)
    alone = given.sources[0] if len(given.sources) == 1 else None
    inventory = database_inventory(alone, settings, given.failed, given.model_name)
    if inventory is None:
        shapes = dict(given.input_shape)
        inventory = take_inventory(
            given.sources or [None], shapes, given.model_name, say
        )
    paths, plan = plan_scripts(
        inventory,
        given.output,
        settings,
        only=given.only,
        template_dir=given.template_dir,
        shared_harness=given.shared_harness,
        progress=say,
    )
    return inventory, paths, plan


def _settings(given: argparse.Namespace) -> Settings:
    from ..frontend.metaschedule.lookup import Databases, open_databases
    from ..generation.settings import make_settings

    databases = open_databases(given.database, given.equality)
    return make_settings(
        target=given.target,
        variables=dict(given.var),
        inputs=given.inputs,
        reference=given.reference,
        schedules=dict(given.store_schedule),
        schedule=given.schedule,
        sampling=options.chosen_sampling(given),
        databases=Databases(databases, given.ordered, given.top_k),
    )
