"""A finished run is reused only if its settings, its data, its backbone and the user's code are all the same."""

import json
import os
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import FEW, numbers, snapshot, write_classes
from safetensors.torch import load_file, save_file

import vitcl
from vitcl.data import checking
from vitcl.methods.closed_form import FrozenMeans
from vitcl.methods.method import METHODS
from vitcl.runs.own_code import code_of
from vitcl.runs.setup import resolve_run

FLIPPED = """
from vitcl.methods.closed_form import FrozenMeans

SIGN = 1

def signed(logits):
    return SIGN * logits

class Flipped(FrozenMeans, name="flipped"):
    def classify(self, features):
        return {name: signed(logits) for name, logits in super().classify(features).items()}
"""


@pytest.fixture
def run(tiny_settings):
    shutil.copytree(tiny_settings("nearest-mean")["backbone"], "backbone")
    write_classes("photos/train", "abcd", 4)
    write_classes("photos/test", "abcd", 2, size=(9, 9))
    usual = {"data": "photos", "method": "nearest-mean", "backbone": "backbone", "device": "cpu", "report": False}
    return lambda **settings: vitcl.run(**usual | settings)


def swap_images():
    """Two classes trade their test images, under names, sizes and dates that stay as they were."""
    files = sorted(Path("photos/test").glob("[ab]/*"))
    for file, content in zip(files, [one.read_bytes() for one in files][::-1], strict=True):
        before = file.stat()
        file.write_bytes(content.ljust(before.st_size, b"\0"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def change_weights():
    file = Path("backbone/model.safetensors")
    save_file({name: -tensor for name, tensor in load_file(file).items()}, "new.safetensors")
    Path("new.safetensors").replace(file)


def change_preprocessing():
    config = json.loads((file := Path("backbone/config.json")).read_text())
    config["pretrained_cfg"]["mean"] = [0.1, 0.2, 0.3]
    file.write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (swap_images, "data: the images or their labels have changed"),
        (change_weights, "backbone: its weights have changed"),
        (change_preprocessing, "backbone: its preprocessing has changed"),
    ],
)
def test_a_run_is_not_reused_after_a_change_and_the_old_one_is_kept(change, reason, run, capsys):
    for file in Path("photos/test").glob("*/*"):
        file.write_bytes(file.read_bytes().ljust(1000, b"\0"))
    first = run()
    kept = snapshot(first.folder)
    change()
    second = run()
    assert second.folder.name == f"{first.folder.name}-2" and reason in " ".join(capsys.readouterr().err.split())
    assert numbers(second) == numbers(run(out="afresh")) and run().folder == second.folder
    assert change is not swap_images or (first.class_il.last, second.class_il.last) == (100, 50)
    with pytest.raises(vitcl.FolderError, match=reason):
        run(out=first.folder)
    assert snapshot(first.folder) == kept


def test_each_file_is_examined_once_and_not_at_all_for_an_unchanged_run(run, monkeypatch):
    reads, fetch = Counter(), checking.fetch

    def counted(picture, *rest):
        reads.update([picture] * isinstance(picture, Path))
        return fetch(picture, *rest)

    time.sleep(0.1)  # the index distrusts a file that was written a moment ago
    monkeypatch.setattr(checking, "fetch", counted)
    first, events = run(train_per_class=2, classes=2), []
    assert list(reads.values()) == [1] * 12  # of the 24 files, those of the two classes
    reads.clear()
    assert run(train_per_class=2, classes=2, callbacks=[events.append]).folder == first.folder
    assert not events and not reads


def in_a_cell(code):
    METHODS.pop("flipped", None)
    exec(code, names := {"__name__": "__main__"})
    return names["Flipped"]


def in_a_module(code):
    METHODS.pop("flipped", None)
    sys.modules.pop("my_flipped", None)
    Path("my_flipped.py").write_text(code)
    return "my_flipped:Flipped"


@pytest.mark.parametrize("define", [in_a_cell, in_a_module])
def test_an_edited_method_is_run_again(define, run, monkeypatch, capsys):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    first = run(method=define(FLIPPED))
    assert run(method=define(f"# A comment.\nUNRELATED = 1\n{FLIPPED}")).folder == first.folder
    edited = run(method=define(FLIPPED.replace("SIGN = 1", "SIGN = -1")))
    assert (first.class_il.last, edited.class_il.last) == (100, 0) and "its code has changed" in capsys.readouterr().err
    assert run(method=define(FLIPPED)).folder == first.folder


@pytest.mark.parametrize(
    ("old", "new"),
    [("SIGN * logits", "SIGN / logits"), ("signed(logits) for", "logits for"), ("(logits):", "(logits, SIGN=2):")],
)
def test_any_edit_of_what_the_method_uses_changes_its_hash(old, new):
    assert code_of(in_a_cell(FLIPPED)) == code_of(in_a_cell(FLIPPED)) != code_of(in_a_cell(FLIPPED.replace(old, new)))


def test_code_that_cannot_be_seen_is_never_reused(run, capsys):
    lock = threading.Lock()

    class Locked(FrozenMeans, name="locked"):
        def classify(self, features):
            with lock:
                return super().classify(features)

    assert run(method=Locked).folder != run(method=Locked).folder
    assert "cannot tell whether its code is the same" in " ".join(capsys.readouterr().err.split())


def test_a_run_of_ones_own_method_lists_only_the_settings_that_were_changed(run):
    result = run(method=in_a_cell(FLIPPED), data="digits", **FEW)
    assert set(result.changed) - {"device"} == {"backbone", *FEW}


def test_a_run_on_photos_sees_them_as_learn_does():
    on_photos, on_a_benchmark = (resolve_run({"method": "ranpac", "data": data}) for data in ("photos", "cifar100"))
    assert (on_photos.settings.image_size, on_a_benchmark.settings.image_size) == (224, 112)
    assert resolve_run({"method": "ranpac", "data": "photos", "image_size": 112}).settings.image_size == 112


def test_a_label_that_names_a_data_set_and_a_folder_stays_as_it_is():
    Path("cub200").mkdir()
    data = [["a.png", "b.png"], ["cub200", "owl"]]
    assert resolve_run({"data": data}).objects == data
