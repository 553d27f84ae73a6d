"""Passes over bare PrimFuncs. Each is tested as a schedule is, by its kernel's script."""

from __future__ import annotations

from dataclasses import replace

from ...engine.isolation import isolated
from ...frontend.extract.adapter import as_tvmscript
from ...frontend.extract.pairs import extract
from ...kernel.ir.reader import read_kernel
from ...model.captured import BuiltKernel, KernelCall
from ...model.failure import Cause
from ...model.finding import PASSES
from ...model.reproducer import PASS_AS_SCHEDULE
from ...model.target import LLVM
from .history import History, KernelPass
from .redoing import source_that_redoes
from .report import Diagnosis, Suspect, Symptom
from .stand_ins import holds_a_table

_APPLIES_THE_PASS = """\
{source}

def schedule(sch):
    mod = the_pass(tvm.IRModule({{{name!r}: sch.mod["main"]}}))
    return s_tir.Schedule(mod[{name!r}])
"""
_GIVES_ITS_RESULT = '''\
def schedule(sch):
    """The pass has no source that makes it again. This is what it made."""
    made = tvm.script.from_source({text!r})
    return s_tir.Schedule(made.with_attr("global_symbol", "main"))
'''


def pass_suspects(
    calls: list[KernelCall], history: History, diagnosis: Diagnosis
) -> list[Suspect]:
    """Each pass that changed a kernel, with that kernel's first call."""
    suspects = []
    if history.lacks_some_passes:
        diagnosis.could_not(
            PASSES, "the program built too many kernels to keep all of theirs"
        )
    for call in {id(each.kernel): each for each in reversed(calls)}.values():
        for each in history.passes_of(call.kernel):
            assert each.version.step
            if kernel := kernel_with_its_pass(call.kernel, each):
                own = replace(call, kernel=kernel)
                suspects.append(Suspect(own, Symptom.NEEDS_ITS_SCRIPT))
            else:
                reason = f"{each.name} has no script as {each.version.step.name} got it"
                diagnosis.could_not(PASSES, reason)
    return suspects


def kernel_with_its_pass(built: BuiltKernel, changed: KernelPass) -> BuiltKernel | None:
    """The kernel as the pass got it. None if it took other arguments then."""
    import tvm

    version, name = changed.version, changed.name
    assert version.earlier
    assert version.step
    module = tvm.IRModule({name: version.earlier.module[name]})
    pairs = isolated(lambda: extract(module, "", fuse=False).pairs)
    if isinstance(pairs, Cause) or not pairs:
        return None
    before, after = (p.cases[0].args for p in (pairs[0], built.pair))
    if [each.dtype for each in before] != [each.dtype for each in after]:
        return None
    source, made = source_that_redoes(version), as_tvmscript(version.module[name])
    if source and not holds_a_table(source):
        stored = _APPLIES_THE_PASS.format(source=source.strip(), name=name)
    else:
        stored = _GIVES_ITS_RESULT.format(text=made)
    is_bound = read_kernel(pairs[0].kernel).on_threads or "threadIdx." in made
    return replace(
        built,
        pair=replace(pairs[0], prim_func=built.pair.prim_func),
        target=built.target if is_bound or built.target.is_cpu else LLVM,
        pass_context=version.step.pass_context,
        schedule=PASS_AS_SCHEDULE,
        stored=stored,
        rule=None,
        pass_name=version.step.name,
        pass_remarks=version.step.whose,
    )
