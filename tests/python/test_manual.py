import ast
import re
import shutil
from pathlib import Path

import minitrain

SHARE = minitrain.PREFIX / "share/minitrain"


def test_the_pages_examples_run(script):
    """In one interpreter, in order. A block whose first line names a file is that file."""
    shutil.copy(SHARE / "models/focal_loss/focal_loss.cpp", ".")
    program = []
    for block in re.findall(r"(?s)```python\n(.*?)```", (SHARE / "docs/python.md").read_text()):
        if name := re.match(r"# (\w+\.py)\n", block):
            Path(name[1]).write_text(block)
        else:
            program.append(block)
    lines = script("".join(program)).splitlines()
    assert float(lines[0].removeprefix("accuracy ")) > 0.75
    assert "label-out-of-range loss [5]" in lines


def test_the_stub_names_what_the_module_has():
    for node in ast.parse((minitrain.PREFIX / "_core.pyi").read_text()).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            found = getattr(minitrain._core, node.name)
            for method in node.body if isinstance(node, ast.ClassDef) else []:
                assert not isinstance(method, ast.FunctionDef) or hasattr(found, method.name)
