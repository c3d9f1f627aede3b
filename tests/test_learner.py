import errno
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import FROM_SCRATCH, assert_identical, lesson, snapshot, state, tiny_learner, write_classes
from PIL import Image

import vitcl
from vitcl.learner import model_folder


@pytest.fixture
def taught(digits):
    return tiny_learner().learn(lesson(digits, "012"))


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_predictions_do_not_depend_on_the_batch(digits, method):
    learner = tiny_learner(method, precision="bf16", drop_path=0.3).learn(lesson(digits, "012"))
    pictures, order = digits.test.pictures[:70], np.random.default_rng(0).permutation(70)
    together = learner.predict(pictures)
    alone = [learner.predict([picture])[0] for picture in pictures]
    shuffled = learner.predict([pictures[row] for row in order])
    for other in (alone, [shuffled[row] for row in order.argsort()]):
        assert [p.label for p in other] == [p.label for p in together]
        assert [p.score for p in other] == pytest.approx([p.score for p in together], abs=1e-4)


def test_files_folders_arrays_and_pillow_images_predict_alike(tmp_path):
    learner = tiny_learner(epochs=10).learn(write_classes("birds", ["owl", "wren"]))
    shutil.copytree("birds/wren", "new")
    shutil.rmtree("birds")
    image = Image.open("new/0.png")
    found = [learner.predict(form)[0] for form in ("new/0.png", ["new/0.png"], "new", image, np.asarray(image))]
    assert {p.label for p in found} == {"wren"} and [p.score for p in found] == pytest.approx([found[0].score] * 5)
    assert [p.path for p in found] == ["new/0.png"] * 3 + [None] * 2
    assert sum(score for _, score in learner.predict(image, top=9)[0].top) == pytest.approx(1)
    assert learner.predict([]) == []


def test_prediction_mistakes_are_explained(taught):
    with pytest.raises(vitcl.VitclError, match="no classes yet"):
        tiny_learner().predict([np.zeros((8, 8))])
    with pytest.raises(vitcl.DataError, match=r"lost\.jpg: No such file"):
        taught.predict(["lost.jpg"])
    with pytest.raises(vitcl.DataError, match="ambiguous"):
        taught.predict(torch.zeros(3, 8, 8))


def test_the_classifier_setting_picks_which_one_predicts(digits):
    images = lesson(digits, "012")
    nearest, linear = (tiny_learner(classifier=name).learn(images) for name in ("nearest-mean", "linear"))
    assert_identical(state(nearest), state(linear))
    method, scores = linear.method, [[p.score for p in one.predict(images.pictures)] for one in (nearest, linear)]
    assert scores[0] != scores[1] == pytest.approx(method.infer(method.network, images).softmax(1).amax(1).tolist())


def test_more_images_of_known_classes(digits, taught):
    more = digits.test.select(["1", "5"])
    assert taught.learn(more).learn(digits.test.select(["0"])).tasks == [["0", "1", "2"], ["5"], []]
    assert taught.method.memory.labels.bincount().tolist() == [12 + 36, 12 + 36, 12, 36]
    with pytest.raises(vitcl.DataError, match="all of these classes are known"):
        tiny_learner("dytox").learn(lesson(digits, "01")).learn(digits.test.select(["1"]))


def test_an_interrupted_lesson_leaves_the_learner_as_it_was(digits, taught):
    def interrupt(event):
        if event.stage == "finetune":
            raise KeyboardInterrupt

    before = state(taught)
    with pytest.raises(KeyboardInterrupt):
        taught.learn(lesson(digits, "34"), callbacks=[interrupt])
    assert_identical(state(taught), before)
    assert taught.learn(lesson(digits, "34")).classes == list("01234")


def test_a_save_that_fails_between_its_two_files_keeps_the_old_model(digits, taught, monkeypatch, tmp_path):
    def disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    taught.save("model")
    before = state(taught)
    taught.learn(lesson(digits, "34"))
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(model_folder, "write_json", disk_full)
        taught.save("model")
    with monkeypatch.context() as patch, pytest.raises(vitcl.FolderError, match="No space left"):
        patch.setattr("os.fsync", disk_full)
        taught.save("model")
    assert_identical(state(vitcl.Learner.load("model")), before)

    taught.save("model")
    assert len(list(tmp_path.glob("*model*/*weights*"))) == 2, "the model, and the version before it"


def test_saving_never_overwrites_what_is_not_a_model(taught, tmp_path):
    write_classes("photos", ["owl"])
    (tmp_path / "other").mkdir()
    (tmp_path / "other/model.json").write_text('{"format": "layers-model"}')
    before = snapshot(tmp_path)
    for folder in ("photos", "other", "photos/owl/0.png"):
        with pytest.raises(vitcl.FolderError):
            taught.save(folder)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "Upgrade vitcl"),
        ({"tasks": [["0"]]}, "do not fit"),
        ({"tasks": [["0"], ["1", "2"]]}, "do not fit"),
        ({"tasks": 3}, "damaged"),
        ({"sha256": "../../x"}, "damaged"),
        ({"sha256": "0" * 64}, "damaged"),
    ],
)
def test_a_damaged_or_newer_model_gets_a_clear_error(taught, change, message, tmp_path):
    taught.save("model")
    manifest = tmp_path / "model/model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(vitcl.FolderError, match=message):
        vitcl.Learner.load("model")


def test_a_model_holds_no_device_and_its_own_settings_cannot_change(taught, tmp_path):
    taught.save("model")
    assert "device" not in json.loads((tmp_path / "model/model.json").read_text())["settings"]
    with pytest.raises(vitcl.SettingsError, match="part of the saved model"):
        vitcl.Learner.load("model", dim=32)
