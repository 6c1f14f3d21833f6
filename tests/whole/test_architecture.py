import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "trainers" / "paceline"
LAYERS = ["cli", "studies", "report", "run", "diagnostics", "monitoring", "storage", "algorithms", "limits", "data"]
LAYERS += ["rewards", "growth", "export", "networks", "acceleration", "settings", "workers", "inference"]
SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (PACKAGE.parent, PACKAGE.parents[1] / "envs")
    for path in root.rglob("*.py")
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    backwards = [
        (path.name, name)
        for place, layer in enumerate(LAYERS)
        for path in (PACKAGE / layer).rglob("*.py")
        for name in imported(path)
        if name.startswith("paceline.") and name.split(".")[1] in LAYERS[:place]
    ]
    assert not backwards


def test_no_imports_form_a_circle():
    def modules(path):
        return {name if name in SOURCES else name.rpartition(".")[0] for name in imported(path)} & SOURCES.keys()

    # The top package lists the API, whose functions import the rest when they are called.
    graph = {name: modules(path) - {name} for name, path in SOURCES.items() if name != "paceline"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_algorithms_know_only_the_backend():
    paths = [path for layer in ("algorithms", "rewards") for path in (PACKAGE / layer).rglob("*.py")]
    used = {name for path in paths for name in imported(path) if name.startswith("paceline.acceleration")}
    assert used == {"paceline.acceleration.backend.Backend"}


def test_one_class_name_means_one_thing():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES.values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_environments_know_nothing_of_learning():
    sources = list((PACKAGE.parents[1] / "envs").rglob("*.py"))
    assert sources
    assert not [name for path in sources for name in imported(path) if name.split(".")[0] in ("paceline", "torch")]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "paceline.workers.pools.worker_process, paceline.inference.playback, "
            "paceline_envs.unity.env, paceline.run.launch",
            "torch ray onnx",
        ),
        ("paceline.run.loop", "ray onnx"),  # onnx takes most of a second
        ("paceline.cli.main, paceline.cli.learn", "torch numpy"),
    ],
)
def test_workers_and_help_start_light(modules, absent):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True).stdout
    assert not set(loaded.split()) & set(absent.split())


def test_onnx_runtime_is_only_ever_loaded_with_its_telemetry_off():
    sources = [path for folder in ("trainers", "envs") for path in (PACKAGE.parents[1] / folder).rglob("*.py")]
    assert [path.name for path in sources if any(name.startswith("onnxruntime") for name in imported(path))] == [
        "runtime.py"
    ]
    watch = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', None); sys.addaudithook(lambda event, args: "
        "event == 'import' and args[0] == 'onnxruntime' and print(os.environ.get('ORT_DISABLE_TELEMETRY'))); "
        "import paceline.workers.pools.worker_process"
    )
    assert subprocess.check_output([sys.executable, "-c", watch]).split() == [b"1"]
