"""vitcl removes only files that it wrote, and notices damage before it reaches an answer or a saved model."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
import torch
from helpers import FIXTURES, TINY, lesson, moments_of, snapshot, stop_at, tiny_learner, tiny_run

import vitcl
from vitcl.learner.manifest import Manifest
from vitcl.learner.model_folder import describe_model, read_model, write_model
from vitcl.learner.teaching import teach
from vitcl.reports.tables import Table
from vitcl.runs import rendering
from vitcl.runs.run_state import tidy
from vitcl.studies.study_folder import claim_study_folder, report
from vitcl.system.files import Written, contents, locked

MODEL = Path("model")


def save(value, folder=MODEL):
    manifest = Manifest(settings={}, tasks=[["owl"]], preprocessing={}, images=[1])
    write_model(
        folder, manifest, {"value": torch.tensor([float(value)]), "_seen": torch.zeros(1, 2, dtype=torch.int64)}
    )


def saved(folder=MODEL):
    return read_model(folder)[1]["value"].item()


def test_a_lesson_removes_the_old_weights_and_no_others(digits):
    teach(MODEL, lesson(digits, "01", 2), TINY | {"method": "finetune", "undo_steps": 0})
    (old,) = MODEL.glob("weights-*")
    mine = [shutil.copy(old, MODEL / f"weights-{name}.safetensors") for name in ("best", "0123456789ab")]
    content = old.read_bytes()
    teach(MODEL, lesson(digits, "23", 2), {})
    assert not old.exists() and [path.read_bytes() for path in mine] == [content] * 2

    old.write_bytes(content)  # brought back from a backup
    teach(MODEL, lesson(digits, "45", 2), {})
    assert old.read_bytes() == content and len(list(MODEL.glob("weights-*"))) == 4


def test_a_file_that_took_the_place_of_the_weights_stays():
    save(1)
    (weights,) = MODEL.glob("weights-*")
    weights.write_text("mine")
    save(2)
    assert saved() == 2 and weights.read_text() == "mine"


@pytest.mark.parametrize("first", [True, False])
def test_a_kill_at_any_moment_leaves_a_whole_model_and_the_next_save_cleans_up(first, monkeypatch):
    mine = set() if first else {"weights-best.safetensors"}
    for name in mine:
        save(1)
        (MODEL / name).write_text("mine")
    found = set()
    for folder in moments_of(lambda: save(2), monkeypatch):
        found.add(saved(folder) if (folder / "model.json").exists() else None)
        save(3, folder)
        assert saved(folder) == 3
        assert {path.name for path in folder.iterdir()} - {".lock"} == {
            "model.json",
            read_model(folder)[0].weights,
            *mine,
        }
    assert found == {None if first else 1, 2}


def test_a_folder_that_has_lost_its_manifest_is_refused_and_untouched(digits, monkeypatch):
    for folder in [MODEL, *moments_of(lambda: (save(1), save(2)), monkeypatch)]:
        if (folder / "model.json").exists():
            (folder / "model.json").unlink()
            before = snapshot(folder)
            with pytest.raises(vitcl.FolderError, match=r"no model\.json\. If that file was lost, restore it"):
                teach(folder, lesson(digits, "01", 2), TINY | {"method": "finetune"})
            assert snapshot(folder) == before


def test_another_programs_numbered_manifest_is_not_overwritten():
    MODEL.mkdir()
    (MODEL / "model.json").write_text('{"format": 1, "layers": []}')
    with pytest.raises(vitcl.FolderError):
        save(1)
    assert list(MODEL.iterdir()) == [MODEL / "model.json"]


def test_a_copy_with_the_name_of_the_next_weights_is_not_adopted():
    save(2, Path("backup"))
    save(1)
    copy = Path(shutil.copy(*Path("backup").glob("weights-*"), MODEL))
    for value in (2, 2, 3):
        save(value)
        assert saved() == value and copy.exists() and len(list(MODEL.glob("weights-*"))) == 2


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_a_model_that_is_not_finite_is_never_saved(value):
    save(1)
    before = snapshot(MODEL)
    with pytest.raises(vitcl.TrainingError, match="not saved"):
        save(value)
    assert snapshot(MODEL) == before


def edit(folder, **changes):
    manifest = json.loads((folder / "model.json").read_text())
    changes = {key: manifest[key] | value if isinstance(value, dict) else value for key, value in changes.items()}
    (folder / "model.json").write_text(json.dumps(manifest | changes))


@pytest.fixture(scope="module")
def taught(digits):
    """The classes and counts of the models in format 1."""
    return tiny_learner("finetune", epochs=1).learn(lesson(digits, "01", 8)).learn(lesson(digits, "23", 8))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "changes",
    [
        {"tasks": [["1"], ["2", "3"]]},
        {"tasks": [["1"], ["2", "3"]], "images": [8] * 3},
        {"tasks": [["0", "1"], ["2"]], "images": [8] * 3},
        {"tasks": [["0", "1"]], "images": [8] * 2},
        {"tasks": [["0", "1"], ["2", "3", "4"]], "images": [8] * 5},
        {"tasks": [["0", "1"], ["2", "3"], ["4"]], "images": [8, 8, 8, 8, 0]},
        {"tasks": [["0", "0"], ["2", "3"]]},
    ],
)
def test_a_class_cannot_be_cut_or_added_by_hand(changes, version, taught, cli):
    shutil.copytree(FIXTURES / "format-1/models/nearest-mean", MODEL) if version == 1 else taught.save(MODEL)
    edit(MODEL, **changes)
    with pytest.raises(vitcl.FolderError, match=r"cannot remove.*restore it.*use `vitcl remove`"):
        vitcl.Learner.load(MODEL)
    assert "cannot remove" in cli("info", MODEL).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": [["1", "0"], ["2", "3"]]}, "reorder"),
        ({"tasks": [["1", "2"], ["3", "4"]]}, "reorder"),
        ({"tasks": [["1", "0"], ["2", "3"]], "format": 1}, "reorder"),
        ({"preprocessing": {"mean": [0, 0, 0]}}, r"mean=\[0.485, 0.456, 0.406\] in its preprocessing"),
        ({"preprocessing": {"tint": None}}, "no tint in its preprocessing"),
        ({"settings": {"num_heads": 2}}, "num_heads=4 in its settings"),
        ({"settings": {"method": "lwf"}}, 'method="finetune" in its settings'),
    ],
)
def test_an_edit_that_would_change_the_answers_is_refused(changes, message, taught):
    taught.save(MODEL)
    edit(MODEL, **changes)
    for opening in (vitcl.Learner.load, describe_model):
        with pytest.raises(vitcl.FolderError, match=message):
            opening(MODEL)


def test_a_class_may_be_renamed_by_hand(taught, digits):
    taught.save(MODEL)
    edit(MODEL, tasks=[["zero", "1"], ["2", "3"]])
    vitcl.Learner.load(MODEL).save(MODEL)
    before, after = (one.predict(digits.test.pictures[:1], top=4)[0] for one in (taught, vitcl.Learner.load(MODEL)))
    assert dict(after.top) == {name.replace("0", "zero"): score for name, score in before.top}


def test_taking_a_lock_leaves_other_programs_partial_files():
    MODEL.mkdir()
    for name in (".partial-notes", ".partial-20260101-notes"):
        (MODEL / name).write_text("mine")
    with locked(MODEL):
        assert len(list(MODEL.glob(".partial-*"))) == 2


@pytest.mark.parametrize("name", ["history.csv", "checkpoint.safetensors", "progress.json"])
def test_a_run_does_not_start_over_a_file_of_the_users(name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(vitcl.FolderError, match=name):
        tiny_run()
    assert Path("run", name).read_text() == "mine" and contents(Path("run")) == [name]


def test_a_finished_run_leaves_files_with_the_names_of_an_unfinished_ones():
    MODEL.mkdir()
    for name in ("checkpoint.safetensors", "progress.json"):
        (MODEL / name).write_text("{}")
    tidy(MODEL)
    assert len(contents(MODEL)) == 2


def test_a_stopped_run_refuses_a_foreign_checkpoint_and_a_model_without_its_manifest():
    with pytest.raises(KeyboardInterrupt):
        tiny_run(callbacks=[stop_at(2)])
    shutil.copy(FIXTURES / "format-1/backbone/model.safetensors", "run/checkpoint.safetensors")
    for message in ("is not vitcl's", r"no model\.json"):
        before = snapshot("run")
        with pytest.raises(vitcl.FolderError, match=message):
            tiny_run()
        assert snapshot("run") == before
        Path("run/model/model.json").unlink(missing_ok=True)


def test_a_report_drawn_again_removes_its_own_stale_files_and_keeps_the_users(monkeypatch):
    def draw(name, parameters):
        Table(["protocol", "runs"], [["digits", 1]], left=1).publish(tables, names.pop())
        return nbformat.v4.new_notebook()

    names, tables, page = ["second", "first"], Path("page_files/tables"), Path("page.html")
    monkeypatch.setattr(rendering, "_execute", draw)
    monkeypatch.setattr(rendering, "_to_html", lambda notebook, title: title)
    page.write_text("mine")
    report([FIXTURES / "format-1/finished"], page)
    for path in (tables / "mine.csv", tables / "first.tex", tables / "second.csv", tables.parent / "notebook.ipynb"):
        path.write_text("mine")
    report([FIXTURES / "format-1/finished"], page)
    mine = {path.name for path, content in snapshot(".").items() if content == b"mine"}
    assert mine == {"mine.csv", "first.tex", "second.kept-1.csv", "notebook.kept-1.ipynb", "page.kept-1.html"}
    assert set(contents(tables)) - mine == {"second.csv", "second.html", "second.tex"}
    assert page in Written(tables.parent) and len(list(Path().glob("page*.html"))) == 2


def test_another_programs_study_file_is_refused():
    MODEL.mkdir()
    (MODEL / "study.json").write_text('{"format": 1, "patients": []}')
    with pytest.raises(vitcl.FolderError, match="not vitcl's"):
        claim_study_folder(MODEL)
