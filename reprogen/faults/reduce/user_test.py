"""`reduce --test`: the user's command says whether a candidate still fails."""

from __future__ import annotations

import shlex
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ...engine import Pool
from ...engine.commands import run_command
from ...model.reproducer import Reproducer
from ...script.render import Renderer
from ...script.seal import unsealed


@dataclass(frozen=True)
class UserTest:
    command: str
    """It gets the candidate's path for ``{}``, or as its last argument."""
    original: Path
    timeout: float
    pool: Pool

    def __call__(self, candidate: Reproducer) -> bool:
        template = self.command if "{}" in self.command else self.command + " {}"
        deadline = time.monotonic() + self.timeout

        def give_up() -> bool:
            return self.pool.closed or time.monotonic() > deadline

        with tempfile.TemporaryDirectory(prefix="reprogen-") as folder:
            script = Path(folder, self.original.name)
            script.write_text(unsealed(Renderer().render(candidate)), "utf-8")
            if file := candidate.inputs_file:
                script.with_name(file).symlink_to(
                    self.original.resolve().with_name(file)
                )
            command = template.replace("{}", shlex.quote(str(script)))
            return (
                run_command(["sh", "-c", command], Path(folder, ".log"), give_up) == 0
            )
