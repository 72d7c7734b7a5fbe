"""Data flows one way, and the import stays light."""

import re
import subprocess
import sys
from pathlib import Path

import psformula

LAYERS = [
    "errors",
    "limits",
    "formula",
    "models",
    "study",
    "estimators",
    "inference",
    "diagnostics",
    "analysis",
    "output",
    "api",
    "simulation",
    "datasets",
]


def test_a_layer_imports_only_from_those_before_it():
    root = Path(psformula.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        layer = path.relative_to(root).parts[0].removesuffix(".py")
        imported = set(re.findall(r"from psformula(?:\.| import )(\w+)", path.read_text(encoding="utf-8")))
        assert imported <= set(LAYERS[: LAYERS.index(layer) + 1]), path
        assert layer != "models" or "formula" not in imported, path


def test_heavy_libraries_load_on_first_use():
    heavy = {"matplotlib", "statsmodels", "joblib", "scipy.special"}
    script = f"import sys, psformula; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
