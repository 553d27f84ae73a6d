"""How long scripts are, and how dense: python -m benchmarks.length CORPUS"""

from __future__ import annotations

import io
import statistics
import sys
import tokenize
from pathlib import Path

from reprogen.script.layout import split_at_marker, without_helpers

from .common import generate, scratch
from .speed import GENERATED

MODELS = (
    "llama_tiny",
    "llama_tiny_q4",
    "llama7b",
    "llama7b_q4",
    "llama7b_paged",
    "minilm",
)
_CODE = (tokenize.NAME, tokenize.OP, tokenize.NUMBER, tokenize.STRING)


def figures(text: str) -> dict[str, float]:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    code = [token.start[0] for token in tokens if token.type in _CODE]
    upper, lower = split_at_marker(text)
    job = without_helpers(upper).partition("\nKERNEL_CHECKSUM = ")[2]
    return {
        "lines": text.count("\n"),
        "lines of the job, after the kernel": job.rstrip().count("\n") + 1,
        "lines of helpers": upper.count("\n") - without_helpers(upper).count("\n"),
        "lines of the harness": lower.count("\n"),
        "tokens": len(code),
        "tokens to a line of code": round(len(code) / len(set(code)), 1),
    }


def main(corpus: Path) -> None:
    print("decode_matmul.py", figures((GENERATED / "decode_matmul.py").read_text()))
    with scratch() as folder:
        paths = [p for m in MODELS for p in generate(corpus / f"{m}.fused.py", folder)]
        every = [figures(path.read_text()) for path in paths]
    for name in every[0]:
        values = [each[name] for each in every]
        print(
            f"{name}: median {statistics.median(values)}, most {max(values)} of {len(every)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
