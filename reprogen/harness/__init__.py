"""The code that every script carries below its marker line.

The modules are joined into one namespace, in the order of SECTIONS. So
top-level names are unique across them, and siblings are imported only as
``from .module import name``. A script leaves out their imports from `lazy`, and gets
`np` and `tvm` from load_tvm(): it must start, and explain itself, on a machine that lacks them.
"""

SECTIONS = (
    "trial",
    "samples",
    "inputs",
    "device",
    "guards",
    "comparing",
    "verdict",
    "unscheduled",
    "timing",
    "building",
    "machine",
    "attempt",
    "isolating",
    "blame",
    "command",
    "baseline",
    "summary",
    "outputs",
    "anonymity",
)
HELPERS = (
    "helpers.sizes",
    "helpers.stored_schedule",
    "helpers.stored_values",
    "helpers.own_reference",
    "helpers.rounding",
    "helpers.branches",
    "helpers.pipeline",
    "helpers.foreign",
    "helpers.relax",
    "helpers.calls",
    "helpers.expected",
    "helpers.private",
)
