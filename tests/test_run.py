import json
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from helpers import (
    ROOT,
    TINY_RUN,
    command,
    pairs,
    snapshot,
    stop_at,
    tiny_run,
    write_classes,
)

import vitcl
from vitcl.system.files import locked


def papermill(**parameters):
    flags = [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    line = [sys.executable, "-m", "papermill", ROOT / "nbs/experiments/run.ipynb", "out.ipynb", *flags]
    return subprocess.run(line, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_the_default_command(tmp_path):
    done = command("run")
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    results = json.loads((folder / "results.json").read_text())

    assert results["format"] == 3 and results["tasks"] == [["0", "1"], ["2", "3"], ["4", "5"], ["6", "7"], ["8", "9"]]
    assert results["class_il"]["last"] >= 90 and max(results["memory"]) <= 200
    assert (results["settings"]["method"], results["settings"]["attention"]) == ("icarl", "lpa")
    assert set(results["task_il"]) == {"matrix", "curve", "last", "avg", "forgetting"}
    assert np.shape(results["nonlocality"]) == (5, 5) and {"versions", "device", "threads"} <= set(
        results["environment"]
    )
    assert f"{results['class_il']['last']:.1f}" in done.stdout and "Task 5 of 5" in done.stderr

    page, notebook = (folder / "report.html").read_text("utf-8"), nbformat.read(folder / "notebook.ipynb", 4)
    assert page.count("<img") == len(list(folder.glob("figures/*.png"))) == len(list(folder.glob("figures/*.pdf"))) == 9
    assert not re.search(r"<script|https?://|RunReport", page)
    assert notebook.metadata.papermill.parameters.out == str(folder)
    assert vitcl.Learner.load(folder / "model").classes == list("0123456789")


@pytest.mark.parametrize(
    ("method", "quicker", "low", "high"),
    [("finetune", {"epochs": 4}, 0, 40), ("dytox+", {"epochs": 6}, 85, 100), ("joint", {"split": [10]}, 93, 100)],
)
@pytest.mark.slow
def test_the_other_methods_on_the_digits(method, quicker, low, high):
    assert low <= vitcl.run(method=method, report=False, **quicker).class_il.last <= high


@pytest.mark.parametrize("split", ["B10-10", "B5-5", "B50-10", "B50-5"])
def test_the_papers_model_has_its_size_under_every_split(split):
    learner, (first, step) = vitcl.Learner("icarl", scale="paper"), map(int, split[1:].split("-"))
    for size in [first] + [step] * ((100 - first) // step):
        learner.method.grow(size)
    assert round(sum(parameter.numel() for parameter in learner.method.parameters()) / 1e6, 2) == 10.72


@pytest.mark.parametrize("recipe", ["paper", "authors"])
@pytest.mark.slow
def test_the_papers_scale_trains_when_cut_down(cifar100, recipe):
    cut = {"classes": 10, "split": "B5-5", "epochs": 1, "train_per_class": 2, "test_per_class": 1}
    result = vitcl.run(data="cifar100", data_dir=cifar100, scale="paper", recipe=recipe, report=False, **cut)
    assert result.history["stage"].tolist() == ["train", "train", "finetune"] and result.parameters > 10.6e6
    assert result.class_il == result.classifiers["linear" if recipe == "authors" else "nearest-mean"].class_il


def test_a_finished_run_is_not_repeated():
    first, events = tiny_run(), []
    before = snapshot("run")
    assert tiny_run(callbacks=[events.append], precision="fp32") == first
    assert not events and snapshot("run") == before


@pytest.mark.parametrize("finished", [True, False])
def test_other_settings_are_refused_and_nothing_is_overwritten(finished):
    if finished:
        tiny_run()
    else:
        with pytest.raises(KeyboardInterrupt):
            tiny_run(callbacks=[stop_at(2)])
    before = snapshot("run")
    with pytest.raises(vitcl.FolderError, match=r"(?s)seed: 0 there, 1 here.*lr: 0\.\d+ there, 0\.5 here"):
        tiny_run(lr=0.5, seed=1)
    with pytest.raises(vitcl.FolderError, match="method: icarl there, finetune here"):
        tiny_run(method="finetune")
    assert snapshot("run") == before


def test_your_data_may_move_but_not_change():
    write_classes("birds", "abcd", count=5)
    first = tiny_run(data="birds")
    shutil.move("birds", "moved")
    assert tiny_run(data="moved") == first
    write_classes("moved", "a", count=6)
    with pytest.raises(vitcl.FolderError, match="images or their labels have changed"):
        tiny_run(data="moved")


def test_different_arrays_get_different_folders():
    labels = np.arange(20) % 4
    folders = {
        tiny_run(None, data=(np.random.default_rng(seed).random((20, 8, 8)), labels)).folder for seed in (0, 1, 0)
    }
    assert len(folders) == 2


def test_a_folder_that_is_busy_or_not_ours_is_refused(tmp_path):
    with locked(tmp_path / "busy"), pytest.raises(vitcl.FolderError, match="Another process"):
        tiny_run("busy")
    write_classes("thesis", ["figures"])
    with pytest.raises(vitcl.FolderError, match="not a run folder, but has figures"):
        tiny_run("thesis")


@pytest.mark.slow
def test_class_names_stay_text_in_the_report(tmp_path):
    names = ["<b>", "$x$", r"$\bad{$", "=1+1", "{{ 7 }}", "猫"]
    write_classes("<i>{birds}", names, count=5)
    result = tiny_run("a {run}", data="<i>{birds}", classes=6, report=True)
    page = (result.folder / "report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>" not in page
    assert all(name.replace("<", "&lt;").replace(">", "&gt;") in page for name in names)


@pytest.mark.slow
def test_plain_papermill_writes_a_run_folder_a_small_notebook_and_live_progress(tmp_path):
    long = {"classes": 2, "train_per_class": 50, "batch_size": 1, "epochs": 50, "optimizer": "sgd", "precision": "fp32"}
    done = papermill(**TINY_RUN | long, split="b2-2", flip="false", memory_per_class="none", lr="1e-3", out="run")
    assert done.returncode == 0, done.stderr
    result, notebook = vitcl.Result.load("run"), nbformat.read(tmp_path / "out.ipynb", 4)

    assert result.history["steps"].sum() == 5000 and (result.folder / "report.html").exists()
    assert (result.settings["split"], result.settings["flip"], result.settings["lr"]) == ("B2-2", False, 1e-3)
    assert "Task 1 of 1" in done.stderr
    assert not [
        output for cell in notebook.cells for output in cell.get("outputs", ()) if output.output_type == "stream"
    ]
    assert (tmp_path / "out.ipynb").stat().st_size < 1_500_000


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_setting(tmp_path):
    done = papermill(epohcs=1)
    assert (
        done.returncode != 0 and "'epohcs'. Did you mean 'epochs'" in done.stderr and not (tmp_path / "runs").exists()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "epohcs=1"], "Did you mean 'epochs'"),
        (["run", "epochs", "1"], "KEY=VALUE"),
        (["run", "out=here"], "--out here"),
        (["run", "--config", "lost.yaml"], "No such file"),
        (["run", "--epochs", "1"], "No such option"),
    ],
)
@pytest.mark.slow
def test_a_mistake_exits_2_without_a_traceback(arguments, message):
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_command_line_overrides_a_file(tmp_path):
    (tmp_path / "mine.toml").write_text("epochs = 7\nlr = 0.5\n")
    listed = command("settings", "--config", "mine.toml", *pairs({"lr": 0.25})).stdout.split()
    assert {"epochs=7", "lr=0.25", "memory=200"} <= set(listed)


def test_help_does_not_import_torch():
    line = [sys.executable, "-X", "importtime", "-m", "vitcl", "run", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "KEY=VALUE" in done.stdout and "typer" in done.stderr and not re.search(r"\| +torch$", done.stderr, re.M)
