"""What each released format saved still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import FIXTURES, lesson, numbers, stop_at, tiny_run, write_classes
from PIL import Image

import vitcl
from vitcl.learner.novelty import Novelty
from vitcl.models.resnet import ResNet
from vitcl.runs.setup import resolve_run

EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in sorted(FIXTURES.glob("format-*"))}
every_format = pytest.mark.parametrize("saved", EXPECTED, ids=lambda folder: folder.name)


@pytest.mark.parametrize(
    "model",
    [folder / "models" / name for folder in EXPECTED for name in EXPECTED[folder]["scores"]],
    ids=lambda p: f"{p.parent.parent.name}-{p.name}",
)
def test_a_saved_model_predicts_as_it_did_and_learns_on(model, digits):
    for backbone in model.parent.parent.glob("backbone*"):
        shutil.copytree(backbone, backbone.name)
    learner = vitcl.Learner.load(model, device="cpu")
    found = learner.predict(digits.test.pictures[:2], top=4)
    for prediction, scores in zip(found, EXPECTED[model.parent.parent]["scores"][model.name], strict=True):
        assert dict(prediction.top) == pytest.approx(scores, abs=5e-3)
    learner.learn(lesson(digits, "012345" if learner.method.cumulative else "45", 2), progress=False)
    assert learner.classes == list("012345")


@every_format
def test_a_saved_run_is_recognised_continued_and_reported(saved, cli):
    shutil.copytree(saved, "old")
    finished, events = vitcl.Result.load("old/finished"), []
    again = vitcl.run(out="old/finished", report=False, callbacks=[events.append], **finished.settings)
    assert not events and numbers(again) == numbers(finished)

    continued = vitcl.run(out="old/unfinished", report=False, callbacks=[events.append], **finished.settings)
    assert events[0].task == 2 and len(events) < finished.history.query("task == 2")["steps"].sum() + 8
    assert continued.history["loss"].tolist() == pytest.approx(finished.history["loss"].tolist(), rel=0.02)
    assert cli("report", "old/study", "old/unfinished").returncode == 0 and Path("comparison.html").exists()


def test_a_run_on_a_folder_is_recognised_and_continued_only_while_its_images_are_the_same():
    shutil.copytree(FIXTURES / "format-2/backbone", "backbone")
    shutil.copytree(FIXTURES / "format-2/own", "own")
    finished, events = vitcl.Result.load("own/finished"), []
    given = {"method": "nearest-mean", "data": "own/photos", "backbone": "backbone", "device": "cpu", "report": False}
    assert numbers(vitcl.run(out="own/finished", callbacks=[events.append], **given)) == numbers(finished)
    assert not events and vitcl.run(out="own/unfinished", **given).class_il == finished.class_il

    for file in Path("own/photos/a").iterdir():
        file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(vitcl.FolderError, match="the images or their labels have changed"):
        vitcl.run(out="own/finished", **given)


def test_the_resnets_keep_their_layout():
    """Their weights are too large to keep here."""
    for name, layout in EXPECTED[FIXTURES / "format-1"]["layouts"].items():
        tensors = ResNet(name).state_dict()
        assert [
            f"{key} {'x'.join(map(str, tensors[key].shape))}" for key in tensors if key.endswith("weight")
        ] == layout


def test_a_format_1_run_on_wide_photos_goes_on_with_its_crop_in_the_folder_that_it_had():
    data = {"data": write_classes("photos", "abcd", 6, size=(30, 10)), "checkpoint_seconds": 0}
    cropped = tiny_run("whole", **data, fit="crop", colours="plain", subset="first")
    with pytest.raises(KeyboardInterrupt):
        tiny_run("old", **data, fit="crop", colours="plain", subset="first", callbacks=[stop_at(1)])
    state = json.loads(Path("old/progress.json").read_text())
    saved_then = json.loads((FIXTURES / "format-1/unfinished/progress.json").read_text())["settings"]
    state |= {"format": 1, "settings": {key: value for key, value in state["settings"].items() if key in saved_then}}
    Path("old/progress.json").write_text(json.dumps(state))

    with pytest.raises(vitcl.FolderError, match="fit: crop there, whole here"):
        tiny_run("old", **data)
    assert numbers(tiny_run("old", **data, fit="crop", colours="plain", subset="first")) == numbers(cropped)
    assert resolve_run(saved_then).name() == "icarl-digits-fe9c0ad3"  # as the release named it


def test_a_history_beside_its_model_goes_back_and_forth(digits, cli):
    shutil.copytree(FIXTURES / "format-3/backbone", "backbone")
    shutil.copytree(FIXTURES / "format-3/edited", "edited")
    for step, classes in (
        ("info", "0 two 3"),
        ("redo", "0 two"),
        ("undo", "0 two 3"),
        ("undo", "0 2 3"),
        ("undo", "0 1 2 3"),
    ):
        assert cli(step, "edited/model").returncode == 0
        assert vitcl.Learner.load("edited/model").classes == classes.split()
    with pytest.raises(vitcl.DataError, match="learned already"):  # which its signatures show
        vitcl.Learner.load("edited/model").evaluate(([Image.fromarray(lesson(digits, "0").pictures[0])], ["0"]))


def test_an_edited_model_keeps_its_features_and_its_history(digits, cli):
    """The kept features are checked through the novelty that format 2 recorded, written out in full."""
    shutil.copytree(FIXTURES / "format-2/backbone", "backbone")
    shutil.copytree(FIXTURES / "format-2/edited", "edited")
    for version in json.loads(Path("edited/expected.json").read_text()):
        learner = vitcl.Learner.load("edited/model", device="cpu")
        assert learner.classes == version["classes"] and len(learner.audit(top=99)) == version["images"]
        known, labels = (
            F.normalize(learner._model.images.features.float()),
            torch.from_numpy(learner._model.images.labels),
        )
        x = F.normalize(torch.cat(list(learner.method.cached_features(digits.test.take([0, 1])).in_order())))
        fits = (x @ Novelty(known, labels).weight).amax(1) + (x @ known.T).amax(1)
        assert (1 - fits / 3).tolist() == pytest.approx(version["novelty"], abs=1e-3) and learner.threshold
        assert cli("undo", "edited/model").returncode == 0
