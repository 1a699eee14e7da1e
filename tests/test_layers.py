import ast
from pathlib import Path

import kernelsight

LAYERS = [
    ["features", "learning"],
    ["analysis", "io"],
    ["aerial", "traffic"],
    ["report", "simulation"],
    ["jobs"],
    ["cli", "__main__.py"],
]


def test_no_package_imports_from_a_higher_layer():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    root = Path(kernelsight.__file__).parent
    imports = {
        (path.relative_to(root).parts[0], node.module.split(".")[1])
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kernelsight.")
    }
    assert ("cli", "jobs") in imports
    assert not [(user, used) for user, used in imports if height.get(used, -1) > height.get(user, -1)]
