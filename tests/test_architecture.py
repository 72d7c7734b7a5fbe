"""The rules of docs/architecture.md, read from the source."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import psformula

ROOT, TESTS = Path(psformula.__file__).parent, Path(__file__).parent
LAYERS = [
    *(
        "errors",
        "limits",
        "notes",
        "parallel",
        "data",
        "formula",
        "numerics",
        "models",
        "study",
        "estimators",
        "inference",
    ),
    *("diagnostics", "analysis", "render", "results", "api", "simulation", "datasets"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in ROOT.rglob("*.py")
    if path.name != "__init__.py"
}
TREES = {module: ast.parse(source) for module, source in SOURCES.items()}


def imported_by(module):
    """Dotted names, wherever in the file the import stands."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    names = [name.removeprefix("psformula.") for name in imported_by(module) if name.startswith("psformula.")]
    return {name if name in SOURCES else name.rpartition(".")[0] for name in names}


def layer(module):
    return module.partition(".")[0]


def modules_matching(pattern):
    return {module for module, source in SOURCES.items() if re.search(pattern, source)}


def test_a_layer_imports_only_from_those_before_it():
    for module in SOURCES:
        allowed = set(LAYERS[: LAYERS.index(layer(module)) + 1])
        allowed -= {"data", "formula"} if layer(module) in ("numerics", "models") else set()
        assert set(map(layer, own_imports(module))) <= allowed, module


def test_there_are_no_import_circles():
    graph = {module: own_imports(module) for module in SOURCES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_one_module_imports_autograd():
    assert [m for m in SOURCES if any(name.startswith("autograd") for name in imported_by(m))] == ["numerics.autodiff"]


def test_results_neither_compute_nor_change():
    for module in (module for module in SOURCES if layer(module) == "results"):
        assert not {"numerics", "models", "inference", "diagnostics"} & set(map(layer, own_imports(module))), module
        assert not any(name.startswith(("numpy", "scipy")) for name in imported_by(module)), module
        for method in (node for node in ast.walk(TREES[module]) if isinstance(node, ast.FunctionDef)):
            stores = [n for n in ast.walk(method) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
            assert method.name == "__init__" or not stores, (module, method.name)


def test_no_code_reads_a_notes_words():
    def is_words(node):
        return isinstance(node, ast.Attribute) and node.attr == "text" and "note" in ast.unparse(node.value).lower()

    for module, tree in TREES.items():
        for node in ast.walk(tree):
            compared = isinstance(node, ast.Compare) and any(map(is_words, [node.left, *node.comparators]))
            assert not compared and not (isinstance(node, ast.Attribute) and is_words(node.value)), module


def test_kinds_of_exposure_and_outcome_are_types():
    assert not modules_matching(r"study\.discrete|(exposure|outcome)\.(kind|name) (==|!=|in) ")
    assert not modules_matching(r"(estimator|\be)\.(name|label) (==|!=|in) ")
    asking = modules_matching(r"isinstance\([^()]*, [\w |]*\b(Levels|Binary|MultiValued|Dose|Quantity|Event|Rate)\b")
    assert asking <= {"study.supplied", "inference.widening"}


def test_only_sampling_reads_clusters():
    assert modules_matching(r'group\("cluster"\)|\._clusters') == {"study.sampling"}


def test_only_the_fitter_and_the_two_decorators_write_to_a_store():
    assert modules_matching(r"store\[") == {"study.fitter", "study.stage"}


def test_tests_mirror_the_folders_and_none_skips():
    folders = {path.parent.name for path in TESTS.glob("*/test_*.py")}
    assert folders == {layer(module) for module in SOURCES if "." in module} - {"datasets"}
    others = (path.read_text(encoding="utf-8") for path in TESTS.rglob("test_*.py") if path != Path(__file__))
    assert not any(re.search(r"pytest\.(mark\.)?(skip|importorskip|xfail)|\.\./shared", text) for text in others)


def test_heavy_libraries_load_on_first_use():
    heavy = {"matplotlib", "statsmodels", "joblib", "scipy.special"}
    script = f"import sys, psformula; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
