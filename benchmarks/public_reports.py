"""What `capture` finds in small programs that were written after TVM's public bug reports.

python -m benchmarks.public_reports PYTHON [NUMBER...]

reported/tvm_N.py follows https://github.com/apache/tvm/issues/N, and fails while that fault
is there. PYTHON has the TVM to try, with onnx, onnxruntime and torch.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from .common import REPROGEN, scratch


def try_program(program: Path, python: str, folder: Path) -> None:
    saved = folder / f"{program.stem}.json"
    options = "-o", str(folder / program.stem), "--json", str(saved)
    command = [*REPROGEN, "capture", *options, "--", python, str(program)]
    code = subprocess.run(command, capture_output=True).returncode
    findings = json.loads(saved.read_text())["findings"]
    print(f"{program.stem}: exit {code}, {len(findings)} findings", flush=True)
    for each in findings:
        print(f"  {_in_a_line(each)}", flush=True)


def _in_a_line(finding: Any) -> str:
    report = Path(finding["report"]).read_text()
    program = re.search(r"(?s)```python\n(.*?)```", report)
    size = f"{len(program[1].splitlines())} lines" if program else "no program"
    confirmed = "confirmed" if finding["confirmed"] else "NOT confirmed"
    return (
        f"{finding['kind']} {finding['name']}, {confirmed}, {size}: {finding['detail']}"
    )


def main(python: str, numbers: list[str]) -> None:
    with scratch() as folder:
        for program in sorted(Path(__file__).with_name("reported").glob("tvm_*.py")):
            if not numbers or program.stem.removeprefix("tvm_") in numbers:
                try_program(program, python, folder)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
