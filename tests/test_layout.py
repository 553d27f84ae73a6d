"""The package's names stay apart."""

import ast
from collections import Counter

from .support import ROOT


def test_no_class_name_is_used_twice():
    modules = (
        ast.parse(path.read_text()) for path in (ROOT / "reprogen").rglob("*.py")
    )
    classes = (
        node for each in modules for node in each.body if isinstance(node, ast.ClassDef)
    )
    counts = Counter(each.name for each in classes)
    assert [name for name, count in counts.items() if count > 1] == []
