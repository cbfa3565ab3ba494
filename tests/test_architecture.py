import ast
from graphlib import TopologicalSorter
from pathlib import Path

import onnxwright

LAYERS = [
    {"_version", "_results", "_errors", "_runtime"},
    {"_dims"},
    {"_ir"},
    {"_io", "_ops"},
    {"_rewrite", "_targets"},
    {"_rules"},
    {"_check", "_inputs", "_lowering"},
    {"_analysis"},
    {"_export", "_native", "_report"},
    {"_hub", "_runners"},
    {"_compare"},
    {"_verify"},
    {"_bench", "_diagnose", "_float16", "_quantization"},
    {"_pipeline"},
    {"_api"},
    {"_onnx_mlir"},
    {"_cli"},
]


def test_imports_point_to_lower_layers_only():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    root, upward = Path(onnxwright.__file__).parent, []
    for path in root.glob("_*/**/*.py"):
        own = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onnxwright."):
                other = node.module.split(".")[1]
                if other != own and level[other] >= level[own]:
                    upward.append(f"{path.name} imports {node.module}")
    assert upward == []


def imported_by(path, modules):
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path.name} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_no_modules_import_each_other():
    root = Path(onnxwright.__file__).parent
    modules = {}
    for path in root.rglob("*.py"):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = path
    imports = {name: set(imported_by(path, modules)) for name, path in modules.items()}
    assert "onnxwright._ops.scope" in imports["onnxwright._ops.site"]
    TopologicalSorter(imports).prepare()  # Its CycleError names the modules.
