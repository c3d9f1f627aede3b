"""A model folder and an ONNX file hold what the present model needs, and nothing else about its photos."""

import os
import shutil
from pathlib import Path

import onnx
import pytest
from helpers import pairs, snapshot, write_classes
from safetensors.torch import load_file

import vitcl


@pytest.fixture
def birds(cli, tiny_settings):
    photos = write_classes("home/private", ["owl", "wren", "secret"]).resolve()
    assert cli("learn", "birds", photos, *pairs(tiny_settings("ranpac"))).returncode == 0
    assert cli("learn", "birds", write_classes("february", ["heron"], 5).resolve()).returncode == 0
    return Path("birds")


@pytest.fixture
def vector(birds):
    """The bytes of the features of one photo of the class `secret`."""
    kept = load_file(next(birds.glob("weights-*")))
    return kept["_features"][kept["_seen"][:, 1] == vitcl.Learner.load(birds).outputs["secret"]][0].numpy().tobytes()


def holding(trace, *folders):
    return [file for folder in folders for file, content in snapshot(folder).items() if trace in content]


def test_a_model_folder_has_no_full_path_and_its_owner_still_sees_them(birds, tiny_settings):
    for path in (Path.cwd(), "private", tiny_settings("ranpac")["backbone"]):
        assert not holding(os.fsencode(path), birds)
    assert all(Path(one.path).is_file() for one in vitcl.Learner.load(birds).audit(top=99))

    shutil.copytree(birds, "elsewhere/birds")
    with (
        pytest.MonkeyPatch.context() as elsewhere,
        pytest.raises(vitcl.SettingsError, match="vitcl set MODEL backbone"),
    ):
        elsewhere.setenv("VITCL_CACHE", "another machine")
        vitcl.Learner.load("elsewhere/birds")
    shared = vitcl.Learner.load("elsewhere/birds", backbone=tiny_settings("ranpac")["backbone"])
    assert shared.predict("february", top=4) == vitcl.Learner.load(birds).predict("february", top=4)
    assert "0.png" in {one.path for one in shared.audit(top=99)}


def test_a_removed_class_leaves_the_folder_and_can_still_come_back(birds, vector, cli):
    assert cli("remove", birds, "secret").returncode == 0
    assert not holding(b"secret", birds) and not holding(vector, birds)
    assert cli("undo", birds).returncode == 0 and holding(vector, birds)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_purge_leaves_no_trace_in_the_history_or_the_cache(birds, vector, cli, earlier):
    places = ".", os.environ["VITCL_CACHE"]
    assert holding(vector, places[1])
    if earlier:
        cli("remove", birds, "secret")
        cli("rename", birds, "owl", "tawny")
    assert cli("remove", birds, *["secret"] * (not earlier), "--purge").returncode == 0
    assert not holding(b"secret", *places) and not holding(vector, *places)
    assert "nothing to undo" in cli("undo", birds).stderr and len(vitcl.Learner.load(birds).classes) == 3


def test_clearing_the_cache_leaves_no_file_name_and_no_vector(birds, vector, cli):
    assert cli("cache", "--clear").returncode == 0
    assert not holding(b"secret", os.environ["VITCL_CACHE"]) and not holding(vector, os.environ["VITCL_CACHE"])


@pytest.mark.slow
def test_an_onnx_file_has_no_vector_for_each_photo_and_no_path(birds):
    (learner := vitcl.Learner.load(birds)).export("birds.onnx")
    assert learner.info()["images_learned"] == 17
    assert not [one.name for one in onnx.load("birds.onnx").graph.initializer if 17 in one.dims and len(one.dims) == 2]
    content = Path("birds.onnx").read_bytes()
    assert b"private" not in content and os.fsencode(Path(vitcl.__file__).parent.parent) not in content
