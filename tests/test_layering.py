"""Each folder of the package imports only from those before it, and released import paths still work."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from helpers import ROOT

import vitcl

LAYERS = "system data layers models retention analysis training recipes methods learner runs studies reports".split()
LAYERS = ["", *LAYERS, "bench", "cli", "workflow", "book"]


def imported(source, package):
    """Every name in vitcl that `source` imports, by a statement or by a string given to a function that imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search(r"(import_module|__import__)$", ast.unparse(node.func)):
            first = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
            if isinstance(first, ast.Constant):
                yield resolve_name(first.value, package)


def layer(name):
    """The position of the folder that holds `name`. A public name counts as being where it is defined."""
    below = name.split(".")[1:2] or ["workflow"]  # a bare `import vitcl` reaches everything
    if below[0] in vitcl.__all__:
        return layer(getattr(vitcl, below[0]).__module__)
    return LAYERS.index(below[0]) if below[0] in LAYERS else 0


def upward(source, package):
    own = layer(f"{package}.module")
    return [name for name in imported(source, package) if name.split(".")[0] == "vitcl" and layer(name) > own]


@pytest.mark.parametrize(
    "line",
    [
        "import vitcl.runs.run",
        "import vitcl.runs.run as running",
        "import vitcl",
        "from vitcl import runs",
        "from vitcl import Learner",
        "from vitcl.runs.run import run",
        "from ..runs import run",
        "from .. import runs",
        "def later():\n    from vitcl.runs import run",
        "importlib.import_module('vitcl.runs.run')",
        "import_module(f'vitcl.runs.{name}')",
        "import_module('..runs.run', __package__)",
        "__import__('vitcl.runs.run')",
    ],
)
def test_every_form_of_import_is_noticed(line):
    assert upward(line, "vitcl.data") and not upward(line, "vitcl.book")


def test_a_module_imports_only_from_its_own_folder_and_earlier_ones():
    files = {path.relative_to(ROOT) for path in (ROOT / "vitcl").rglob("*.py")}
    files = {path for path in files if len(path.parts) > 2 or not path.name.startswith("_")}
    assert {path.parts[1] for path in files if len(path.parts) > 2} <= set(LAYERS)
    found = {str(path): upward((ROOT / path).read_text("utf-8"), ".".join(path.parent.parts)) for path in files}
    assert len(found) > 100 and {name: names for name, names in found.items() if names} == {}


RELEASED = {
    "analysis.heads": "positional_heads",
    "analysis.metrics": "Summary summarize",
    "analysis.nonlocality": "measure_nonlocality nonlocality_growth",
    "analysis.rollout": "attention_rollout",
    "analysis.spectrum": "feature_spectrum",
    "data.augmentation": "Batch",
    "data.decoding": "Preprocessing",
    "data.imageset": "ImageSet",
    "errors": "DataError FolderError SettingsError TrainingError VitclError",
    "layers.encoding": "nonlocality quadratic_encoding",
    "layers.lpa": "LocalityPreservedAttention",
    "methods.method": "Method MethodSettings Task",
    "methods.replay": "Replay ReplaySettings",
    "methods.scratch": "FromScratch FromScratchSettings",
    "models.converting": "convert_to_lpa",
    "retention.distillation": "frozen_copy",
    "retention.herding": "herd",
    "settings": "setting",
    "training.events": "EpochDone StepDone TaskDone",
    "training.stage": "Schedule Stage",
    "workflow.evaluation": "Evaluation",
    "workflow.learner": "Learner",
    "workflow.predicting": "Prediction",
    "workflow.result": "Result",
    "workflow.run": "run",
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_public_name_stays_importable_from_its_released_module(module):
    for name in RELEASED[module].split():
        exec(f"from vitcl.{module} import {name}; import vitcl.{module}; same = vitcl.{module}.{name}", found := {})
        assert found[name] is found["same"] is getattr(vitcl, name)


@pytest.mark.slow
def test_a_released_path_works_as_the_first_import():
    subprocess.run([sys.executable, "-c", "from vitcl.workflow.learner import Learner"], check=True)
