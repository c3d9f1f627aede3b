"""The notebooks run, the package is their export, and the wheel works away from the checkout."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbdev.test
import pytest
from execnb.shell import CaptureShell
from fastcore.nbio import read_nb
from helpers import NOTEBOOKS, ROOT, TINY_RUN, pairs, real_backbone, slow

import vitcl
from vitcl.book.__main__ import computed_pages, first_figure
from vitcl.book.cells import alt_of

BIN = Path(sys.executable).parent
COMPUTED = computed_pages(ROOT / "nbs")
RECORDS = [ROOT / "nbs/experiments/run.ipynb", *ROOT.glob("nbs/executed/*")]  # test_run.py runs the first
CHAPTERS = [path for path in NOTEBOOKS if path not in (*COMPUTED, *RECORDS)]


def runs_whole_jobs(notebook):
    return notebook.parent.name in ("course", "guides", "experiments", "bench", "scratch") or notebook.stem.endswith(
        ("_report", "_exporting", "_exported", "_precision", "_study", "_serving", "_sections")
    )


def copy_of_the_project(folder):
    for name in ("nbs", "vitcl"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints"))
    for name in (
        "CONTRIBUTING.md",
        "pyproject.toml",
        "settings.ini",
        "setup.py",
        "MANIFEST.in",
        "README.md",
        "LICENSE",
    ):
        shutil.copy(ROOT / name, folder)
    return folder


def modules(root):
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in (root / "vitcl").rglob("*.py")}


def apart(function, *arguments, **keywords):
    """Each notebook has a process of its own, since nbdev lets state leak from one to the next."""
    context = multiprocessing.get_context("forkserver")
    heavy = "torch._dynamo timm sklearn.datasets matplotlib.pyplot pytest nbdev.test vitcl.runs.run"
    context.set_forkserver_preload(heavy.split())
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments, **keywords).result(timeout=600)


def passes(notebook):
    os.environ["FORCE_COLOR"] = "1"  # as a Jupyter kernel has it
    return nbdev.test.test_nb(notebook, do_print=True)[0]


def words(cells):
    """What the outputs of some cells say, figures aside."""
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    return ["".join(data[kind]) for data in shown for kind in ("text/markdown", "text/html") if kind in data]


def fresh_words(notebook):
    os.chdir(notebook.parent)
    CaptureShell().run_all(content := read_nb(notebook), exc_stop=True)
    return words(content.cells)


@pytest.mark.parametrize(
    "notebook",
    [slow(path) if runs_whole_jobs(path) else path for path in CHAPTERS],
    ids=lambda path: str(path.relative_to(ROOT / "nbs")),
)
def test_a_notebook_runs(notebook, request):
    if notebook.name == "a_year.ipynb":
        request.getfixturevalue("cifar100")
    if notebook.name in (
        "own_images.ipynb",
        "a_year.ipynb",
        "add_a_method.ipynb",
        "07_pretrained.ipynb",
        "08_fcl_vit.ipynb",
    ):
        real_backbone("facebook/dinov2-small")
    assert apart(passes, notebook)


@pytest.mark.parametrize("notebook", COMPUTED, ids=lambda path: str(path.relative_to(ROOT / "nbs")))
def test_a_computed_page_runs_and_is_up_to_date(notebook):
    assert apart(fresh_words, notebook) == words(read_nb(notebook).cells), "run `make results`"


def test_no_saved_output_is_an_error_or_a_warning():
    cells = [(path.name, cell) for path in NOTEBOOKS for cell in read_nb(path).cells]
    outputs = [(name, out) for name, cell in cells for out in cell.get("outputs", ())]
    assert outputs and [name for name, out in outputs if "stderr" in out.values() or "traceback" in out] == []


def test_every_figure_has_alt_text():
    cells = [(path.name, cell) for path in NOTEBOOKS for cell in read_nb(path).cells if "fig-alt:" not in cell.source]
    figures = [
        (name, out) for name, cell in cells for out in cell.get("outputs", ()) if "image/png" in out.get("data", ())
    ]
    assert len(figures) > 40 and [name for name, figure in figures if not alt_of(figure)] == []


def test_the_readmes_figure_is_the_first_pages():
    assert (ROOT / "nbs/headline.png").read_bytes() == first_figure(ROOT / "nbs/index.ipynb"), "run `make results`"


def test_the_package_is_the_export_of_the_notebooks(tmp_path):
    """Exporting never deletes a file, so start from none."""
    for path in (copy_of_the_project(tmp_path) / "vitcl").rglob("*.py"):
        if path.name != "__init__.py":
            path.unlink()
    subprocess.run([BIN / "nbdev-export"], cwd=tmp_path, check=True)
    assert modules(tmp_path) == modules(ROOT), "run `make export`"


def test_every_public_name_resolves():
    assert [getattr(vitcl, name).__name__ for name in vitcl.__all__] == vitcl.__all__


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    (project := tmp_path / "project").mkdir()
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, "."]
    subprocess.run(build, cwd=copy_of_the_project(project), check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert "Requires-Dist: papermill" in next(site.glob("*.dist-info/METADATA")).read_text("utf-8")
    shipped = {path.name for path in (ROOT / "nbs/experiments").iterdir() if path.is_file()}
    assert {path.name for path in (site / "vitcl/notebooks").iterdir()} == shipped
    recipes = [
        {path.relative_to(root) for path in root.rglob("*.yaml")}
        for root in (ROOT / "nbs/recipes", site / "vitcl/recipes")
    ]
    assert recipes[0] == recipes[1] and not (site / "vitcl/book").exists()

    script = "import vitcl.notebooks, vitcl.cli.app as cli; print(vitcl.notebooks.__file__); cli.main()"
    line = [sys.executable, "-c", script, "run", *pairs(TINY_RUN), "--out", "run"]
    done = subprocess.run(line, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0 and str(site) in done.stdout and (tmp_path / "run/report.html").exists(), done.stderr
