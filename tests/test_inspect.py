"""`vitcl inspect`, and the same reading in `learn` and `run`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_RUN, pairs, real_backbone, tiny_run
from PIL import Image
from trees import png, tree

import vitcl
from vitcl.cli.inspect_command import _preprocessing
from vitcl.data import checking
from vitcl.training import features

BIRDS = "train/{owl,wren}/{1,2}.png val/owl/3.png test/wren/4.png train/owl/5.dng"


@pytest.fixture
def tiny(tiny_settings):
    return pairs(tiny_settings("nearest-mean"))


def test_the_reading_as_json_and_as_text(cli):
    tree(BIRDS, {"test/wren/copy.png": png("train/owl/1.png"), "train/wren/empty.png": b""})
    found = json.loads(cli("inspect", "data", "--format", "json").stdout)
    assert found["classes"] == {
        "owl": {"train": 2, "validation": 1, "test": 0},
        "wren": {"train": 3, "validation": 0, "test": 2},
    }
    assert [each["paths"] for each in found["left_out"]] == [["data/train/owl/5.dng"]]
    assert [each["path"] for each in found["unreadable"]] == ["data/train/wren/empty.png"]
    assert [[(copy["label"], copy["split"]) for copy in group] for group in found["duplicates"]] == [
        [("owl", "train"), ("wren", "test")]
    ]
    shown = cli("inspect", "data").stdout
    assert re.search(r"wren +3 +0 +2", shown) and all(name in shown for name in ("5.dng", "empty.png", "copy.png"))


def test_it_imports_no_torch_even_for_a_sheet():
    tree(BIRDS)
    script = "import sys, atexit, vitcl.cli.app as c; atexit.register(lambda: print('torch' in sys.modules)); c.main()"
    line = [sys.executable, "-c", script, "inspect", "data", "--sheet", "sheet.png"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout.endswith("False\n")


def test_the_sheet_shows_what_the_model_sees(cli, tiny):
    image = Image.new("RGB", (90, 20), "blue")
    image.paste("red", (0, 0, 15, 20))
    Path("data/$x$ <b>").mkdir(parents=True)
    image.save("data/$x$ <b>/1.png")
    for settings, edge_is_seen in (([], True), ([*tiny, "fit=crop"], False)):
        assert cli("inspect", "data", *settings, "--sheet", "sheet.png").returncode == 0
        assert (np.asarray(Image.open("sheet.png")) == [255, 0, 0]).all(2).any() == edge_is_seen
    for wrong in (["--sheet", "data/x.jpg"], ["lable_column=x"], ["label_column=x"], ["data_dir=x"]):
        assert cli("inspect", "data", *wrong).returncode == 2


def test_the_sheets_shortcut_is_the_default_models_preprocessing():
    real_backbone("facebook/dinov2-small")
    photo = np.random.default_rng(0).integers(0, 256, (150, 400, 3), np.uint8)
    assert (_preprocessing({}, drawn=True).decode(photo) == vitcl.Learner().method.preprocessing.decode(photo)).all()


def test_learn_and_run_begin_with_the_same_two_lines(cli, tiny, capsys):
    summary = cli("inspect", tree(BIRDS)).stdout.splitlines()[:2]
    assert "4 training images in 2 classes" in summary[1]
    assert cli("learn", "model", "data", *tiny).stderr.splitlines()[:2] == summary
    result = tiny_run(data="data", classes=2, progress=True)
    assert capsys.readouterr().err.splitlines()[:2] == summary and any("5.dng" in note for note in result.notes)


def test_settings_for_reading_apply_to_one_lesson_and_are_not_saved(cli, tiny):
    tree("{1,2,3}.png", {"labels.csv": "file,kind,site\n1.png,owl,a\n2.png,owl,b\n3.png,wren,b"})
    assert cli("learn", "model", "data", *tiny, "label_column=kind").returncode == 0
    assert "learned already" in cli("evaluate", "model", "data", "--set", "label_column=kind").stderr
    assert cli("learn", "model", tree("heron/1.png", root="more")).returncode == 0
    learner = vitcl.Learner.load("model").learn("data", label_column="site")
    assert learner.classes == ["heron", "a", "b"]
    with pytest.raises(vitcl.SettingsError, match="seed"):
        learner.learn("more", seed=1)
    result = vitcl.run(**TINY_RUN | {"classes": 2}, data="data", label_column="kind", report=False)
    assert result.tasks == [["owl", "wren"]]


def test_a_twin_of_a_known_class_is_pointed_out_or_merged(cli, tiny):
    cli("learn", "model", tree("{snowy_owl,7}/1.png"), *tiny)
    learner = vitcl.Learner.load("model").learn(tree("{Snowy-Owl,07}/2.png", root="more"), labels="merge")
    assert learner.tasks == [["7", "snowy_owl"], []]
    assert "'snowy_owl' and 'Snowy-Owl'" in cli("learn", "model", "more").stderr


def test_thousands_of_unreadable_files_get_a_short_message_and_can_be_skipped_in_a_later_lesson(cli, tiny):
    cli("learn", "model", tree("{owl,wren}/1.png"), *tiny)
    tree("heron/good.png", {f"heron/{number}.jpg": b"" for number in range(2000)}, root="more")
    refused = cli("learn", "model", "more").stderr
    assert len(refused) < 2000 and "2,000 images cannot be read" in refused
    assert len(Path(re.search(r"listed in (\S+\.txt)", refused)[1]).read_text().splitlines()) == 2000
    for done in (cli("learn", "model", "more", "skip_unreadable=true"), cli("predict", "model", "more")):
        assert len(done.stderr) < 2000 and "All 2,000 are listed" in done.stderr
    learner = vitcl.Learner.load("model")
    assert learner.classes[-1] == "heron" and not learner.settings["skip_unreadable"]


def test_predict_takes_an_archive_and_mentions_what_it_leaves_out(cli, tiny):
    cli("learn", "model", tree("{owl,wren}/1.png owl/2.dng"), *tiny)
    done = cli("predict", "model", Path(shutil.make_archive("new", "zip", "data")).name, "--format", "json")
    assert [(row["path"], row["label"]) for row in json.loads(done.stdout)] == [
        ("new.zip/owl/1.png", "owl"),
        ("new.zip/wren/1.png", "wren"),
    ]
    assert done.returncode == 0 and "new.zip/owl/2.dng" in done.stderr


def test_a_file_is_hashed_once_and_again_only_when_its_features_are_computed(tiny_settings, monkeypatch):
    hashed, original = [], checking.content_key
    for module in (checking, features):
        monkeypatch.setattr(module, "content_key", lambda *given: hashed.append(1) or original(*given))
    tree("{owl,wren}/{1,2}.png")
    for expected in (8, 4):  # the second time, the features are cached
        hashed.clear()
        vitcl.Learner(**tiny_settings("nearest-mean")).learn("data")
        assert len(hashed) == expected


def test_a_file_replaced_after_its_check_cannot_poison_the_cache(tiny_settings, monkeypatch, tmp_path):
    def sums():
        return vitcl.Learner(**tiny_settings("nearest-mean")).learn("data").method.classifier.sums

    tree("{owl,wren}/1.png")
    with monkeypatch.context() as patch:
        patch.setenv("VITCL_CACHE", str(tmp_path / "other"))
        right = sums()
    compute = features.FeatureRows._begin
    with monkeypatch.context() as patch:
        patch.setattr(features.FeatureRows, "_begin", lambda *a: tree("", {"owl/1.png": png(9)}) and compute(*a))
        assert not sums().equal(right)
    tree("owl/1.png")
    assert sums().equal(right)
