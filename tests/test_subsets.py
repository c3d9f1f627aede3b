"""Subsets of a class do not depend on how the data is stored, and the three transfer benchmarks are read as shipped."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_run, stop_at, tiny_run, write_classes
from PIL import Image

import vitcl
from vitcl.data.pixels import to_rgb
from vitcl.runs.setup import resolve_run


def pixels(images):
    return [
        (to_rgb(one).tobytes(), images.classes[label])
        for one, label in zip(images.pictures, images.labels, strict=True)
    ]


@pytest.mark.parametrize("test_split", [False, True])
def test_a_subset_is_the_same_whatever_the_order_the_format_and_the_seed(test_split):
    for split in ("train", "test")[: 1 + test_split]:
        write_classes(Path("png", split * test_split), "abc", count=20, size=(12, 10 + len(split)))
    for file in list(Path("png").rglob("*.png")):
        (folder := Path("bmp", *file.parts[1:-1])).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(folder / f"{99 - int(file.stem)}.bmp")

    def chosen(**given):
        scenario = resolve_run({"train_per_class": 5, "test_per_class": 2} | given).scenario
        return pixels(scenario.train), pixels(scenario.test)

    train, test = chosen(data="png")
    assert (train, test) == chosen(data="bmp", seed=5) and (len(train), len(test)) == (15, 6)
    assert {*chosen(data="png", train_per_class=3)[0]} < {*train} and {*train}.isdisjoint(test)
    assert chosen(data="png", subset="first") != chosen(data="bmp", subset="first")


def test_subset_needs_something_to_choose():
    with pytest.raises(vitcl.SettingsError, match="'subset' has no effect"):
        resolve_run({"subset": "first"})


def test_a_run_that_began_on_the_first_rows_ends_on_them():
    data = {"data": write_classes("own", "abcd", count=30), "subset": "first"}
    with pytest.raises(KeyboardInterrupt):
        tiny_run(None, **data, callbacks=[stop_at(2)])
    state = json.loads((file := next(Path("runs").glob("*/progress.json"))).read_text())
    del state["settings"]["subset"]
    file.write_text(json.dumps(state))
    with pytest.raises(vitcl.FolderError, match="subset: first there"):
        tiny_run(folder := file.parent, data="own")
    tiny_run(folder, **data)
    assert_same_run(folder, tiny_run("whole", **data).folder)


def write_tree(root, names, count):
    for number, name in enumerate(names):
        Path(root, name).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (2, 2), (number, index, 0)).save(Path(root, name, f"{index}.png"))


SYNSETS = [f"n{number:08}" for number in range(200)]
BIRDS = [f"{number + 1:03}.Bird" for number in range(200)]


def test_cub_has_its_official_split_and_pilots_class_order():
    write_tree("CUB_200_2011/images", BIRDS, 3)
    files = list(enumerate(((bird, index) for bird in BIRDS for index in range(3)), 1))
    Path("CUB_200_2011/images.txt").write_text("".join(f"{n} {bird}/{index}.png\r\n" for n, (bird, index) in files))
    Path("CUB_200_2011/train_test_split.txt").write_text("".join(f"{n} {int(index != 1)}\n" for n, (_, index) in files))
    scenario = resolve_run({"data": "cub200", "data_dir": "."}).scenario
    assert {file.name for file in scenario.test.pictures} == {"1.png"} and len(scenario.train) == 400
    np.random.seed(1993)
    assert sum(scenario.tasks, ()) == tuple(np.array(BIRDS)[np.random.permutation(200)]) and len(scenario.tasks) == 10
    assert "official" in scenario.notes[0]
    Path("CUB_200_2011/images/007.Bird/2.png").unlink()
    with pytest.raises(vitcl.DataError, match=r"do not agree on: .*007\.Bird"):
        resolve_run({"data": "cub200", "data_dir": "CUB_200_2011"}).name()


@pytest.mark.parametrize("name", ["imagenet-r", "imagenet-a"])
def test_the_publishers_and_pilots_folders_are_different_experiments(name):
    write_tree(f"shipped/{name}", SYNSETS, 5)
    Path("shipped", name, "README.txt").write_text("About the data.")
    write_tree("pilot/train", SYNSETS, 2), write_tree("pilot/test", SYNSETS, 1)
    shipped, again, pilots = (
        resolve_run({"data": name, "data_dir": d, "seed": s}) for d, s in (("shipped", 0), ("shipped", 1), ("pilot", 0))
    )
    assert [(len(one.scenario.train), len(one.scenario.test)) for one in (shipped, pilots)] == [(800, 200), (400, 200)]
    assert shipped.scenario.test.pictures == again.scenario.test.pictures and shipped.name() != pilots.name()
    assert "by vitcl" in shipped.scenario.notes[0] and "PILOT's layout" in pilots.scenario.notes[0]
    shutil.rmtree(Path("shipped", name, SYNSETS[3]))
    for data_dir, message in {"shipped": "should hold 200 folders", None: "needs data_dir"}.items():
        with pytest.raises(vitcl.DataError, match=message):
            resolve_run({"data": name, "data_dir": data_dir}).name()


def test_a_folder_of_ones_own_may_have_a_benchmarks_name():
    write_classes("imagenet-r", "abcd", count=6)
    assert (experiment := resolve_run({"data": "imagenet-r"})).own_data and len(experiment.scenario.tasks) == 2
    assert experiment.differences(experiment.settings.in_effect() | {"data": "imagenet-r"}) == []
