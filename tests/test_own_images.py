"""learn, predict, evaluate, info and export, as someone with their own photos uses them."""

import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import EVERY_METHOD, assert_identical, command, lesson, pairs, slow, snapshot, state, write_classes
from PIL import Image

import vitcl
from vitcl.data.pixels import to_rgb
from vitcl.data.sources import open_source
from vitcl.system.files import locked

CONTINUAL = [name for name in EVERY_METHOD if not name.startswith("joint")]


@pytest.fixture
def birds(cli, tiny_settings):
    """The folder `birds` holds a model that knows owls and wrens."""
    done = cli("learn", "birds", write_classes("january", ["owl", "wren"], count=6), *pairs(tiny_settings("ranpac")))
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_three_commands_in_three_processes_on_real_photographs(cifar100):
    source = open_source("cifar100", str(cifar100))
    lessons = {"january": ["apple", "bicycle", "castle"], "february": ["rocket", "sunflower"]}
    for month, names in lessons.items():
        for name in names:
            for folder, images in ((Path(month, name), source.train.first(8)), (Path("new"), source.test.first(4))):
                folder.mkdir(parents=True, exist_ok=True)
                for index, picture in enumerate(images.select([name]).pictures):
                    to_rgb(picture).save(folder / f"{name}-{index}.jpg", quality=95)
    for month in lessons:
        done = command("learn", "birds", month)
        if "cannot be downloaded" in done.stderr:
            pytest.skip("the default backbone is unreachable")
        assert done.returncode == 0, done.stderr
        shutil.rmtree(month)

    found = json.loads(command("predict", "birds", *sorted(Path("new").iterdir()), "--format", "json").stdout)
    assert len(found) == 20 and sum(Path(row["path"]).name.startswith(row["label"]) for row in found) >= 18
    assert vitcl.Learner.load("birds").info()["images_kept"] == 0


@pytest.mark.parametrize("method", CONTINUAL)
def test_every_method_learns_on_after_a_save_and_does_all_that_a_model_should(method, cli, tiny_settings, digits):
    learner = vitcl.Learner(**tiny_settings(method)).learn(lesson(digits, "01234"))
    learner.save("here")
    shutil.move("here", "model")
    loaded, pictures = vitcl.Learner.load("model"), digits.test.first(2).pictures
    assert loaded.predict(pictures, top=3) == learner.predict(pictures, top=3)
    assert_identical(state(loaded.learn(lesson(digits, "567"))), state(learner.learn(lesson(digits, "567"))))
    assert loaded.classes == list("01234567")

    mixed, known = digits.test.select(["0", "8"]).first(5), digits.test.select(["1"]).first(5)
    for more in (mixed, known):
        before = loaded.info()
        try:
            assert loaded.learn(more).info()["images_learned"] == before["images_learned"] + len(more)
        except vitcl.DataError as refusal:
            assert method in str(refusal) and loaded.info() == before

    write_classes("new", ["0"], count=2)
    assert cli("predict", "model", "new", "--explain", "why").returncode == 0 and len(list(Path("why").iterdir())) == 2
    assert all(cli(*line).returncode == 0 for line in (["evaluate", "model", "new"], ["info", "model"]))


@pytest.mark.parametrize(
    "method", ["ranpac", *map(slow, ["icarl", "dytox+", "podnet", "der", "nearest-mean", "fcl-vit"])]
)
def test_onnxruntime_predicts_the_same_from_the_metadata_alone(method, cli, tiny_settings):
    on_a_resnet = {"method": method, "image_size": 8, "epochs": 1}
    learner = vitcl.Learner(**on_a_resnet if method == "podnet" else tiny_settings(method))
    learner.learn(write_classes("a", ["owl", "é<b>"])).learn(write_classes("b", ["wren", "=1"], size=(30, 20)))
    learner.save("model")
    done = cli("export", "model", "model.onnx")
    assert (done.returncode, done.stderr) == (0, "") and b"site-packages" not in Path("model.onnx").read_bytes()

    session = onnxruntime.InferenceSession("model.onnx")
    classes, how = (
        json.loads(session.get_modelmeta().custom_metadata_map[key]) for key in ("classes", "preprocessing")
    )
    files = sorted(Path().glob("[ab]/*/*.png"))

    def prepared(image, side=how["canvas"]):
        width, height = (side, side) if how["squash"] else (side * length // min(image.size) for length in image.size)
        scaled = np.asarray(image.resize((width, height), Image.Resampling[how["interpolation"].upper()]))
        return scaled[(height - side) // 2 :, (width - side) // 2 :][:side, :side]

    pixels = np.stack([prepared(Image.open(file)) for file in files])
    for batch in (pixels, pixels[:1]):
        for scores, ours in zip(session.run(None, {"pixels": batch})[0], learner.predict(files, top=4), strict=False):
            assert dict(zip(classes, scores, strict=True)) == pytest.approx(dict(ours.top), abs=5e-3)


def test_joint_says_that_it_needs_the_old_images(cli, tiny_settings):
    assert cli("learn", "model", write_classes("a", "ab"), *pairs(tiny_settings("joint"))).returncode == 0
    done = cli("learn", "model", write_classes("b", "cd"))
    assert done.returncode == 2 and "needs the old images" in done.stderr


def test_two_lessons_equal_one_with_the_default_method(tiny_settings, digits):
    apart = (
        vitcl.Learner(**tiny_settings("ranpac")).learn(lesson(digits, "01234", 60)).learn(lesson(digits, "56789", 60))
    )
    together = vitcl.Learner(**tiny_settings("ranpac")).learn(lesson(digits, "0123456789", 60))
    assert apart.evaluate(digits.test).accuracy == pytest.approx(together.evaluate(digits.test).accuracy, abs=1)


def test_images_offered_twice_are_noticed(birds, cli):
    before = snapshot("birds")
    assert "learned already" in cli("learn", "birds", "january").stdout and snapshot("birds") == before

    write_classes("january", ["owl", "heron"], count=8)
    shutil.copy("january/heron/0.png", "january/heron/copy.png")
    shutil.copy("january/wren/0.png", "january/heron/misfiled.png")
    done = cli("learn", "birds", "january")
    assert "Left out 13 of 24" in done.stderr and "misfiled.png" in done.stderr
    assert "New classes: heron" in done.stdout and "More of: owl\n" in done.stdout
    counts = {name: facts["images"] for name, facts in vitcl.Learner.load("birds").info()["classes"].items()}
    assert counts == {"owl": 8, "wren": 6, "heron": 9}


def test_learn_reports_accuracy_on_old_and_new_classes(birds, cli):
    write_classes("february/train", ["heron"], count=6)
    write_classes("february/test", ["heron", "owl", "wren", "dodo"], count=2, size=(9, 9))
    lines = cli("learn", "birds", "february").stdout.splitlines()
    assert "Accuracy on old classes: 100.0% of 4 test images" in lines
    assert "Accuracy on new classes: 100.0% of 2 test images" in lines
    assert "The accuracy leaves out 2 test images of unknown classes: dodo." in lines
    assert (
        "old classes: 100.0% of 6"
        in cli("learn", "birds", write_classes("march", ["robin"]), "--test", "february").stdout
    )


def test_settings_may_be_repeated_but_not_changed(birds, cli):
    write_classes("february", ["heron"])
    for setting, message in (
        ("method=icarl", "part of the saved"),
        ("seed=1", "part of the saved"),
        ("sed=0", "'seed'"),
    ):
        done = cli("learn", "birds", "february", setting)
        assert done.returncode == 2 and message in done.stderr
    assert cli("learn", "birds", "february", "method=RanPAC", "seed=0", "device=cpu").returncode == 0


def test_predict_formats_and_one_bad_file_among_good_ones(birds, cli):
    Path("empty.jpg").touch()
    Path("nothing").mkdir()
    done = cli(
        "predict", "birds", "empty.jpg", "january/owl/*.png", "lost.jpg", "nothing", "january/wren", "--format", "json"
    )
    found = json.loads(done.stdout)
    assert (
        done.returncode == 1
        and [name in done.stderr for name in ("empty.jpg", "lost.jpg", "no images in nothing")] == [True] * 3
    )
    assert [row["label"] for row in found] == ["owl"] * 6 + ["wren"] * 6
    assert all(
        set(row) == {"path", "label", "score", "unknown", "novelty"} and 0.5 <= row["score"] <= 1 for row in found
    )

    (row,) = json.loads(cli("predict", "birds", "january/owl/0.png", "--top", "5", "--format", "json").stdout)
    assert [pair["label"] for pair in row["top"]] == ["owl", "wren"]
    assert json.loads(cli("predict", "birds", "lost.jpg", "--format", "json").stdout) == []
    header, line = cli("predict", "birds", "january/owl/0.png").stdout.splitlines()
    assert header.split() == ["label", "score", "novelty", "path"] and line.split()[::3] == ["owl", "january/owl/0.png"]


def test_prediction_streams(birds):
    opened = []

    def endless():
        while True:
            opened.append(1)
            yield "january/owl/0.png"

    assert next(vitcl.Learner.load("birds").predict_each(endless())).label == "owl" and len(opened) <= 64


def test_names_stay_text_in_csv_and_in_the_terminal(cli, tiny_settings):
    names = ["=1+1", 'a,"b"', "bell\x07\x1b[2J"]
    shown = cli("learn", "model", write_classes("@photos", names), *pairs(tiny_settings("ranpac"))).stdout
    rows = list(csv.DictReader(cli("predict", "model", "@photos", "--format", "csv", "--top", "2").stdout.splitlines()))
    assert {row["label"] for row in rows} == {"'=1+1", *names[1:]} and rows[0]["path"].startswith("'@photos")
    assert list(rows[0]) == ["path", "label", "score", "label_2", "score_2", "unknown"]
    for line in (["predict", "model", "@photos"], ["evaluate", "model", "@photos"], ["info", "model"]):
        shown += cli(*line).stdout
    assert "\x1b" not in shown and r"bell\x07\x1b[2J" in shown


def test_overlays_overwrite_nothing(birds, cli):
    for _ in range(2):
        cli("predict", "birds", "january/owl/0.png", "january/wren/0.png", "--explain", "why")
    assert {path.stem for path in Path("why").iterdir()} == {"0-attention", *(f"0-attention-{n}" for n in (2, 3, 4))}


def test_evaluate(birds, cli):
    write_classes("check", ["owl", "wren"], count=3, size=(9, 9))
    shutil.move("check/wren/0.png", "check/owl/really-a-wren.png")
    found = vitcl.Learner.load("birds").evaluate("check")
    assert (found.accuracy, found.per_class) == (pytest.approx(500 / 6), {"owl": 75, "wren": 100})
    assert found.confused == [("owl", "wren", 1)] and not found.notes
    assert ["owl", "wren", "1"] in [line.split() for line in cli("evaluate", "birds", "check").stdout.splitlines()]
    assert "All 12 images are learned already" in cli("evaluate", "birds", "january").stderr
    assert cli("evaluate", "birds", write_classes("other", ["dodo"])).stdout.startswith("Strangers called unknown")


def test_a_second_lesson_at_the_same_moment_is_refused_and_loses_nothing(birds, cli):
    with locked(Path("birds"), name=".learning"):
        done = cli("learn", "birds", write_classes("february", ["heron"]))
        assert done.returncode == 2 and "Another process" in done.stderr
        assert cli("predict", "birds", "january").returncode == 0

    first, second = vitcl.Learner.load("birds"), vitcl.Learner.load("birds")
    first.learn("february").save("birds")
    with pytest.raises(vitcl.FolderError, match="has been changed since"):
        second.learn(write_classes("march", ["robin"])).save("birds")
    assert vitcl.Learner.load("birds").classes == ["owl", "wren", "heron"]


KILLED_AT_EACH_WRITE = """
import os, shutil, signal, sys, torch
from vitcl.cli.app import main
from vitcl.learner import teaching

torch.set_num_threads(1)
for fatal in range(99):
    shutil.copytree("birds", f"copy{fatal}")
    if not os.fork():
        events = iter(range(99))
        def die(event, arguments):
            changes = event in ("os.rename", "os.remove") or (event == "open" and str(arguments[1])[0] in "wx")
            if changes and f"copy{fatal}" in str(arguments[0]) and next(events) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        sys.argv = ["vitcl", "learn", f"copy{fatal}", "february"]
        main()
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
@pytest.mark.slow
def test_a_kill_before_any_change_to_the_folder_leaves_the_old_model_or_the_new(birds, cli):
    write_classes("february", ["heron"])
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_WRITE], check=True, timeout=300, capture_output=True)
    copies = sorted(Path().glob("copy*"))
    sizes = [len(vitcl.Learner.load(copy).classes) for copy in copies]
    assert sizes.count(2) >= 4 and sizes.count(3) >= 2 and set(sizes) == {2, 3}

    for copy in copies:
        assert cli("learn", copy, "february").returncode == 0
        assert_identical(state(vitcl.Learner.load(copy)), state(vitcl.Learner.load(copies[0])))


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_model(birds):
    resource, before = pytest.importorskip("resource"), snapshot("birds")
    write_classes("february", ["heron"])
    done = command(
        "learn", "birds", "february", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
    )
    assert done.returncode == 2 and "Cannot write" in done.stderr and "Traceback" not in done.stderr
    assert snapshot("birds") == before


def test_a_failed_first_lesson_leaves_no_folder_and_swapped_arguments_harm_nothing(birds, cli, tiny_settings):
    assert cli("learn", "new", "nowhere", *pairs(tiny_settings("ranpac"))).returncode == 2 and not Path("new").exists()
    before = snapshot("january")
    assert "not a model folder" in cli("learn", "january", "birds").stderr and snapshot("january") == before


def test_a_model_follows_its_backbone_to_another_place_and_refuses_other_weights(cli, tiny_settings):
    settings = tiny_settings("ranpac")
    shutil.copytree(settings["backbone"], "weights")
    cli("learn", "model", write_classes("photos", "ab"), *pairs(settings | {"backbone": "weights"}))
    shutil.move("weights", "elsewhere")
    assert cli("predict", "model", "photos").returncode == 2 and "backbone sha256" in cli("info", "model").stdout
    assert cli("predict", "model", "photos", "--set", "backbone=elsewhere").returncode == 0

    weights = Path("elsewhere/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes([1, 2, 3, 4]))
    assert "other weights" in cli("predict", "model", "photos", "--set", "backbone=elsewhere").stderr


@pytest.mark.parametrize("arguments", [["info"], ["predict", "january"], ["learn", "january"], ["export", "a.onnx"]])
def test_every_command_explains_a_damaged_model(birds, cli, arguments):
    (weights,) = Path("birds").glob("weights-*")
    weights.write_bytes(weights.read_bytes()[:100])
    done = cli(arguments[0], "birds", *arguments[1:])
    assert done.returncode == 2 and "damaged" in done.stderr
