"""vitcl removes only files that it wrote, and notices damage before it reaches an answer or a saved model."""

import os
import shutil
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import TINY, lesson, snapshot

import vitcl
from vitcl.files import contents
from vitcl.workflow.model_folder import Manifest, read_model, write_model
from vitcl.workflow.teaching import teach

MODEL = Path("model")


def save(value, folder=MODEL):
    manifest = Manifest(settings={}, tasks=[["owl"]], preprocessing={}, images=[1])
    write_model(folder, manifest, {"value": torch.tensor([float(value)])})


def saved(folder=MODEL):
    return read_model(folder)[1]["value"].item()


def test_a_lesson_removes_the_old_weights_and_no_others(digits):
    teach(MODEL, lesson(digits, "01", 2), TINY | {"method": "finetune"})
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


def moments_of(work, monkeypatch):
    """Copies of the model's folder as a kill would leave it, before each renaming or removal that `work` does."""
    copies, numbers = [], count(len(contents(Path())))

    def watched(function):
        def call(*arguments, **options):
            copies.append(shutil.copytree(MODEL, Path(f"killed-{next(numbers)}")))
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        work()
    return copies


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
