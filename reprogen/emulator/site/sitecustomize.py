"""Python runs this at its start while this folder is on PYTHONPATH: it starts the emulator."""

import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(__file__)

if "reprogen" not in sys.modules:  # this Python need not have it installed
    _package = os.path.dirname(os.path.dirname(os.path.realpath(_HERE)))
    _spec: Any = importlib.util.spec_from_file_location(
        "reprogen", os.path.join(_package, "__init__.py")
    )
    sys.modules["reprogen"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["reprogen"])

importlib.import_module("reprogen.emulator.process").start()
importlib.import_module("reprogen.system.patching").run_hidden_sitecustomize(_HERE)
