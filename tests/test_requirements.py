"""What the package imports is what it requires. `make test-lowest` tries the lower bounds themselves."""

import ast
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions, version

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

(CONFIG := ConfigParser()).read(ROOT / "settings.ini")
LISTS = [
    text for key, text in CONFIG["DEFAULT"].items() if key.endswith("requirements") and key[:3] not in ("dev", "lab")
]
REQUIRED = {canonicalize_name(one.name): one for text in LISTS for one in map(Requirement, text.split())}
BROUGHT_ALONG = {
    "nbformat": "papermill",
    "nbclient": "papermill",
    "jupyter-client": "ipykernel",
    "traitlets": "ipykernel",
    "ipython": "ipykernel",
}


def test_every_library_that_the_wheel_imports_is_required():
    files = [file for file in (ROOT / "vitcl").rglob("*.py") if "book" not in file.parts]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    tops, homes = {name.partition(".")[0] for name in modules} - {"vitcl"}, packages_distributions()
    needed = {canonicalize_name(homes[top][0]) for top in tops - sys.stdlib_module_names}
    assert len(needed) > 15 and {BROUGHT_ALONG.get(name, name) for name in needed} - REQUIRED.keys() == set()
    assert "unittest" not in tops


def test_the_tests_run_on_versions_that_the_requirements_allow():
    assert [str(one) for name, one in REQUIRED.items() if not one.specifier.contains(version(name), True)] == []
