"""Each folder of the package imports only from those before it."""

import ast
import re
from importlib.util import resolve_name

import pytest
from fastcore.nbio import read_nb
from helpers import NOTEBOOKS, ROOT

import vitcl

LAYERS = "system data layers models retention analysis training recipes methods learner runs studies reports".split()
LAYERS = ["", *LAYERS, "bench", "cli", "book"]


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
    below = name.split(".")[1:2] or ["book"]  # a bare `import vitcl` reaches everything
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


def test_a_folders_pages_are_numbered_without_gaps_and_need_no_later_one():
    pages = [path for path in NOTEBOOKS if path.name[0].isdigit()]
    code = {path: "\n".join(cell.source for cell in read_nb(path).cells if cell.cell_type == "code") for path in pages}
    homes = {found[1]: path for path in pages if (found := re.search(r"default_exp (\S+)", code[path]))}
    for path in pages:
        assert int(path.name[:2]) == 1 + sum(other.parent == path.parent and other < path for other in pages), path
        needed = [homes[name] for name in re.findall(r"from vitcl\.(\S+) import", code[path]) if name in homes]
        assert [other.name for other in needed if other.parent == path.parent and other > path] == [], path
