"""How exact and quick `diff` is, and how often `compare` is wrong on this machine's CPU.

python -m benchmarks.between_commits CORPUS
"""

from __future__ import annotations

import re
import shutil
import sys
from collections import Counter
from pathlib import Path

from reprogen.bench.compare.measuring import judge_twice, measuring
from reprogen.model.changes import KernelComparison
from reprogen.model.options import RunOptions
from reprogen.model.target import Target

from .common import REPROGEN, as_json, generate, median_turn, scratch, seconds

COMPARISONS = 100


def edited(source: Path, folder: Path, text: str) -> Path:
    """The scripts of `text`, as a model of the same name as `source`."""
    folder.mkdir()
    (folder / source.name).write_text(text)
    return generate(folder / source.name, folder)[0].parent


def diffs(corpus: Path, folder: Path) -> None:
    source = corpus / "llama_tiny.fused.py"
    old = generate(source, folder)[0].parent
    new = edited(
        source, folder / "one", source.read_text().replace("T.max(", "T.min(", 1)
    )
    files = [
        path.name
        for path in old.iterdir()
        if path.read_bytes() != (new / path.name).read_bytes()
    ]
    print(
        f"one kernel changed: files {files}, diff {[(k['new'], k['changes']) for k in as_json('diff', old, new)['kernels']]}"
    )
    source = corpus / "llama_tiny.relax.py"
    text = source.read_text()
    first = next(
        re.finditer(
            r'( +)(\w+): (R\.Tensor\(\(1, 1, 64\), dtype="float32"\)) = (R\.reshape.*)\n',
            text,
        )
    )
    indent, name, kind, value = first.groups()
    layer = [
        f"a = {value}",
        "b = R.reshape(a, R.shape([8, 8]))",
        "c = R.nn.softmax(b)",
        f"{name}: {kind} = R.reshape(c, R.shape([1, 1, 64]))",
    ]
    new = edited(
        source,
        folder / "layer",
        text.replace(first[0], "".join(f"{indent}{line}\n" for line in layer), 1),
    )
    changes = Counter(
        ", ".join(k["changes"])
        for k in as_json("diff", generate(source, folder)[0].parent, new)["kernels"]
    )
    print(f"a layer inserted: {dict(changes)}")
    scripts = [
        path
        for name in ("llama7b_q4.fused.py", "llama7b.relax.py")
        for path in generate(corpus / name, folder)
    ][:100]
    for side in ("a", "b"):
        (folder / side).mkdir()
        for index, path in enumerate(
            scripts
        ):  # no file is equal, so each has to be read
            (folder / side / f"{index}.py").write_text(path.read_text() + f"# {side}\n")
    ours, floor = median_turn(
        lambda: seconds(*REPROGEN, "diff", folder / "a", folder / "b"),
        lambda: seconds(sys.executable, "-c", "import tvm"),
        turns=5,
    )
    print(
        f"diff of 100 scripts: {ours / floor:.2f}x import tvm ({ours:.2f} s)",
        flush=True,
    )


def compared_one_by_one(old: Path, new: Path) -> list[KernelComparison]:
    """Each kernel is judged alone, as a comparison of its own."""
    options = RunOptions(target=Target("llvm"))
    with measuring((old, new), (None, None), options, lambda _: None) as measures:
        return [judge_twice([each], 0.05).kernels[0] for each in measures]


def comparisons(corpus: Path, folder: Path) -> None:
    source = corpus / "llama_tiny.fused.py"
    fast = generate(source, folder / "times", only="decode_*")
    same, slow = folder / "same", folder / "slow"
    same.mkdir()
    static = [path for path in fast if "SAMPLES = [{}]" in path.read_text()]
    for index in range(COMPARISONS):
        shutil.copy(static[index % len(static)], same / f"{index}.py")
    verdicts = Counter(k.verdict.value for k in compared_one_by_one(same, same))
    print(f"identical kernels: {dict(verdicts)}", flush=True)
    # 10% more rows of the same matrix-vector product.
    text = next(
        path for path in fast if path.name == "decode_NT_matmul2.py"
    ).read_text()
    for place, script in (
        (folder / "base", text),
        (slow, text.replace("(320)", "(352)").replace("I320\\n", "I352\\n")),
    ):
        place.mkdir()
        for index in range(COMPARISONS // 5):
            (place / f"{index}.py").write_text(script)
    kernels = compared_one_by_one(folder / "base", slow)
    ratios = sorted(kernel.worst.change.ratio for kernel in kernels if kernel.worst)
    print(
        f"10% more work: {dict(Counter(k.verdict.value for k in kernels))}, ratios {ratios[0]:.3f} to {ratios[-1]:.3f}"
    )


if __name__ == "__main__":
    with scratch() as place:
        diffs(Path(sys.argv[1]), place)
        comparisons(Path(sys.argv[1]), place)
