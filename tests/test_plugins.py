"""Methods from outside vitcl: by an installed package's entry point, and by an import path."""

import json
import os
import shutil
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest
from helpers import FEW, TINY, command, pairs, write_classes

import vitcl
from vitcl.methods.method import METHODS

SHRINK = """
import torch, vitcl

class Shrink(vitcl.FromScratch, name="shrink"):
    shrink: float = vitcl.setting(0.5, "How much the logits are penalised.", ge=0)

    def loss(self, task):
        def terms(batch):
            logits = self.network(batch.inputs)
            fit = torch.nn.functional.cross_entropy(logits, batch.targets)
            return {"classification": fit, "size": self.settings.shrink * logits.square().mean()}
        return terms
"""
TRIPWIRE = "raise SystemExit('imported')"
SMALL = TINY | {"backbone": "convit"}


class Site:
    """A folder on Python's path, in which packages lie as pip leaves them."""

    def __init__(self, folder):
        self.folder, self.methods = folder, dict(METHODS)

    def install(self, package, code=SHRINK, declares=None):
        """The package defines things in its module `inner`, and offers them at its top."""
        files = {
            f"{package}/__init__.py": "from .inner import *",
            f"{package}/inner.py": code,
            f"{package}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
            f"{package}-1.0.dist-info/entry_points.txt": f"[vitcl.methods]\n{declares}\n" if declares else "",
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        self.restart()

    def uninstall(self, package):
        for folder in (package, f"{package}-1.0.dist-info"):
            shutil.rmtree(self.folder / folder)
        self.restart()

    def restart(self):
        """Forget every outside method and module, as a new process would."""
        METHODS.clear()
        METHODS.update(self.methods)
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]
        invalidate_caches()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    yield (site := Site(folder))
    site.restart()


@pytest.fixture
def teach(cli, site):
    """Saves `model` with some method, forgets that method, and returns what the model says that it needs."""

    def call(method):
        done = cli("learn", "model", write_classes("photos", "ab"), f"method={method}", *pairs(SMALL))
        assert done.returncode == 0, done.stderr
        site.restart()
        return json.loads(Path("model/model.json").read_text())["needs"]

    return call


def assert_predicts(done):
    assert done.returncode == 0 and done.stdout.count(".png") == 8, done.stderr


def test_a_declared_method_runs_by_its_name_and_no_other_package_is_imported(site):
    site.install("my_package", declares="shrink = my_package:Shrink")
    site.install("my_other", TRIPWIRE, "other = my_other:Other")
    vitcl.Learner("icarl", **TINY)
    with pytest.raises(vitcl.SettingsError, match=r"Did you mean 'shrink'\? The methods are: .*icarl.*other, shrink"):
        vitcl.Learner("shrank")
    assert "my_package" not in sys.modules
    result = vitcl.run(method="Shrink", shrink=2, report=False, progress=False, **SMALL, **FEW)
    assert (result.settings["method"], result.settings["shrink"]) == ("shrink", 2) and "size" in result.history


def test_its_model_opens_for_as_long_as_some_package_declares_the_name(site, teach, cli):
    site.install("my_package", declares="shrink = my_package:Shrink")
    assert teach("shrink") == {}
    assert "knows 4 classes" in cli("learn", "model", write_classes("more", "cd")).stdout
    site.uninstall("my_package")
    done = cli("predict", "model", "photos")
    assert done.returncode == 2 and "install a package that declares shrink" in done.stderr
    site.install("my_successor", declares="shrink = my_successor:Shrink")
    assert_predicts(cli("predict", "model", "photos"))


@pytest.mark.slow
def test_new_processes_find_a_declared_method_and_one_in_the_current_folder(site, cli):
    site.install("my_package", declares="shrink = my_package:Shrink")
    Path("my_methods.py").write_text(SHRINK.replace('name="shrink"', 'name="local"'))
    Path("mine.json").write_text(json.dumps({"grid": {"method": ["shrink", "my_methods:Shrink"]}}))
    done = cli("study", "mine.json", "shrink=2", *pairs(SMALL | FEW))
    assert done.returncode == 0 and "shrink" in done.stdout and "local" in done.stdout, done.stderr
    results = {result.settings["method"]: result for result in map(vitcl.Result.load, Path("runs").iterdir())}
    assert results.keys() == {"shrink", "local"}
    assert all(result.settings["shrink"] == 2 and "size" in result.history for result in results.values())
    assert_predicts(command("predict", results["shrink"].folder / "model", write_classes("photos", "ab")))


@pytest.mark.parametrize("target", ["my_package.inner:Shrink", "my_package:Shrink"])
def test_a_model_with_an_import_path_opens_with_or_without_an_entry_point(site, teach, cli, target):
    site.install("my_package")
    assert teach("my_package:Shrink") == {"method_from": "my_package.inner:Shrink"}
    assert_predicts(cli("predict", "model", "photos"))
    site.uninstall("my_package")
    done = cli("predict", "model", "photos")
    assert done.returncode == 2 and "--set method=my_package.inner:Shrink" in done.stderr
    assert 'shrink = "my_package.inner:Shrink" under [project.entry-points."vitcl.methods"]' in done.stderr
    site.install("my_package", declares=f"shrink = {target}")
    assert_predicts(cli("predict", "model", "photos"))


def test_a_module_in_the_current_folder_is_imported_only_when_the_user_names_it(teach, cli):
    Path("my_methods.py").write_text(SHRINK)
    teach("my_methods:Shrink")
    assert "--set method=my_methods:Shrink" in cli("predict", "model", "photos").stderr
    assert_predicts(cli("predict", "model", "photos", "--set", "method=my_methods:Shrink"))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("other", "my_bystander:X"),
        ("icarl", "my_bystander:X"),
        ("my_bystander:X", "my_bystander:X"),
        ("my_bystander.X", ""),
        ("shrink", "my_bystander:Shrink"),
        ("shrink", "my_package:Another"),
    ],
)
def test_a_model_imports_no_module_that_was_not_written_for_vitcl(site, teach, cli, name, path):
    teach("finetune")
    site.install("my_bystander", TRIPWIRE)
    site.install("my_package", TRIPWIRE, "shrink = my_package:Shrink")
    manifest = json.loads(Path("model/model.json").read_text())
    manifest["settings"]["method"], manifest["needs"] = name, {"method_from": path}
    Path("model/model.json").write_text(json.dumps(manifest))
    done = cli("predict", "model", "photos")
    assert done.returncode == 2 and "not part of vitcl" in done.stderr


@pytest.mark.parametrize(
    ("code", "target", "message"),
    [
        ("import nowhere", "my_package:Shrink", "cannot be loaded .*No module named 'nowhere'"),
        ("1 / 0", "my_package:Shrink", "cannot be loaded .ZeroDivisionError"),
        ("", "my_package:Shrink", "cannot be loaded .*no attribute 'Shrink'"),
        ("def Shrink(): ...", "my_package:Shrink", "is not a subclass of vitcl.Method"),
        ("", "my_package", "is not a subclass of vitcl.Method"),
        (SHRINK, "my_package:Shrink", 'is named shrink.*name="mine"'),
        (SHRINK + "class Child(Shrink): ...", "my_package:Child", 'has no name of its own.*name="mine"'),
    ],
    ids=["dependency", "raises", "absent", "function", "module", "misnamed", "unnamed"],
)
def test_a_faulty_entry_point_is_named_with_its_package(site, code, target, message):
    site.install("my_package", code, f"mine = {target}")
    with pytest.raises(vitcl.SettingsError, match=f"mine = {target} in the package my_package .*{message}"):
        vitcl.Learner("mine")


def test_two_packages_with_one_name_are_told_apart_by_import_path(site, teach, cli):
    site.install("my_first", TRIPWIRE, "shrink = my_first:Shrink")
    site.install("my_second", declares="shrink = my_second:Shrink")
    with pytest.raises(vitcl.SettingsError, match=r"package my_first; .*package my_second.*method=MODULE:CLASS"):
        vitcl.Learner("shrink")
    assert teach("my_second:Shrink") == {"method_from": "my_second.inner:Shrink"}
    assert_predicts(cli("predict", "model", "photos"))


def test_a_built_in_name_cannot_be_taken_over(site, teach):
    site.install("my_claimant", TRIPWIRE, "finetune = my_claimant:Finetune")
    assert teach("finetune") == {}
    site.install("my_package", f'{SHRINK}\nclass Other(Shrink, name="finetune"): ...', "shrink = my_package:Shrink")
    assert "shrink" in vitcl.Learner("shrink", **SMALL).info()["settings"]
    for learner in (vitcl.Learner("finetune", **SMALL), vitcl.Learner.load("model")):
        assert "shrink" not in learner.info()["settings"]


@pytest.mark.parametrize(
    ("method", "message"), [("nowhere:X", "No module named 'nowhere'"), ("json:loads", "no subclass of vitcl.Method")]
)
def test_a_bad_import_path_is_explained(method, message):
    with pytest.raises(vitcl.SettingsError, match=message):
        vitcl.Learner(method)


def test_a_method_is_found_in_a_package_that_imports_its_names_lazily(tmp_path, monkeypatch):
    (tmp_path / "lazy_methods.py").write_text(
        "import vitcl\n\ndef __getattr__(name):\n    return getattr(vitcl, name)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert vitcl.Learner("lazy_methods:ICaRL").method.name == "icarl"
