import json

import numpy as np
import pytest
from helpers import FIXTURES, assert_same_run, stop_at, tiny_run, write_classes
from hypothesis import given
from hypothesis import strategies as st

import vitcl
from vitcl.data.sources.orders import CIFAR100_ORDERS, IMAGENET100_ORDERS
from vitcl.data.tasks import task_sizes
from vitcl.runs.setup import resolve_run


def scenario(**settings):
    return resolve_run(settings).scenario


def contents(images):
    return {picture.tobytes() for picture in images.pictures}


@given(classes=st.integers(1, 120), first=st.integers(1, 120), step=st.integers(1, 60))
def test_a_split_drops_no_class(classes, first, step):
    sizes = task_sizes(f"B{min(first, classes)}-{step}", classes)
    assert sum(sizes) == classes == sum(task_sizes("auto", classes))
    assert sizes[0] == min(first, classes) and set(sizes[1:-1]) <= {step} and min(sizes) > 0


def test_an_uneven_split_is_said_and_covers_every_test_image():
    result = tiny_run(classes=7, split="B3-3")
    assert list(map(len, result.tasks)) == [3, 3, 1] and "the last task has 1" in result.notes[0]
    assert result.test_counts == [15, 15, 5] and np.sum(result.confusion) == 35
    assert result.class_il.last == pytest.approx(100 * np.trace(result.confusion) / 35)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "B50-10"}, "only 10"),
        ({"split": [3, 3]}, "Set classes=6"),
        ({"classes": 11}, "only 10"),
        ({"class_order": [1, 1]}, "twice"),
        ({"class_order": [1, 10]}, "'10', which is not a class"),
    ],
)
def test_a_protocol_that_does_not_fit_the_data_is_refused(settings, message):
    with pytest.raises(vitcl.SettingsError, match=message):
        scenario(**settings)


def test_the_class_order_is_independent_of_the_seed():
    assert (
        scenario(class_order=7, seed=0).tasks == scenario(class_order=7, seed=1).tasks != scenario(class_order=8).tasks
    )
    assert scenario(class_order=7, classes=4).tasks == scenario(class_order=7).tasks[:2]
    assert scenario(class_order=[9, 3, 5, 0]).tasks == (("9", "3"), ("5", "0"))


def test_the_published_orders():
    published = json.loads((FIXTURES / "class_orders.json").read_text())
    assert list(map(list, CIFAR100_ORDERS)) == published["cifar100"]
    assert list(map(list, IMAGENET100_ORDERS)) == published["imagenet100"]


def test_validation_comes_out_of_the_training_data_and_replaces_the_test_set():
    whole, tuning = scenario(), scenario(validation=0.25)
    assert contents(tuning.train) | contents(tuning.test) == contents(whole.train)
    assert not contents(tuning.test) & (contents(tuning.train) | contents(whole.test))
    assert len(tuning.test) == pytest.approx(len(whole.train) / 4, abs=5)
    assert tiny_run(validation=0.25).evaluated_on == "validation"


def test_a_class_missing_from_test_is_reported_and_shifts_no_label(tmp_path):
    write_classes(tmp_path / "birds/train", ["heron", "owl", "robin", "wren"])
    write_classes(tmp_path / "birds/test", ["owl", "robin", "wren", "dodo"], size=(9, 9))
    found = scenario(data="birds", labels="verbatim")
    assert [found.test.classes[label] for label in found.test.labels] == [p.parent.name for p in found.test.pictures]
    assert "dodo" in found.notes[0] and "heron" in found.notes[1]


def test_a_task_with_no_test_images_is_left_out_of_the_metrics(tmp_path):
    write_classes(tmp_path / "birds/train", "abcd")
    write_classes(tmp_path / "birds/test", "ab", size=(9, 9))
    assert tiny_run(data="birds").class_il.matrix[1][1] is None


def test_a_missing_test_split_is_drawn_by_seed_and_stated(tmp_path):
    write_classes(tmp_path / "birds", ["owl", "wren"], count=10)
    first, again, other = (scenario(data="birds", seed=seed) for seed in (3, 3, 4))
    assert first.test.pictures == again.test.pictures != other.test.pictures
    assert first.test.counts.tolist() == [2, 2] and not set(first.test.pictures) & set(first.train.pictures)
    assert "seed 3" in first.notes[0]


def test_several_sources_follow_one_another(tmp_path):
    write_classes(tmp_path / "fires", ["0", "smoke"], count=5)
    found = scenario(data=["fires", "digits"], split="B2-5")
    assert found.tasks[0] == ("fires/0", "fires/smoke") and found.tasks[1][0] == "digits/0" and len(found.tasks) == 3


@pytest.mark.slow
def test_real_cifar100(cifar100):
    found = scenario(data="cifar100", data_dir=cifar100, classes=20, split="B4-4")
    assert found.tasks[0] == ("television", "apple", "oak_tree", "pickup_truck")
    assert set(found.train.counts) == {500} and set(found.test.counts) == {100}
    assert found.train.pictures[0].shape == (32, 32, 3)


def test_domains_are_tasks_with_the_same_classes_and_are_measured_one_by_one(tiny_settings):
    write_classes("photo", "abc", count=10)
    for name, looks_like in zip("abc", "xyz", strict=True):  # as colours that the first domain says nothing about
        (write_classes("sketch", looks_like, count=15) / looks_like).rename(f"sketch/{name}")
    given = tiny_settings("ranpac") | {"data": ["photo", "sketch"], "report": False, "progress": False}
    assert "set scenario=domain" in " ".join(vitcl.run(**given).notes)

    result = vitcl.run(**given, scenario="domain")
    assert (result.tasks, result.train_counts, result.test_counts) == ([list("abc"), []], [24, 36], [6, 9])
    assert result.class_il == result.task_il and result.class_il.matrix == [[100], [100, 100]]
    write_classes("sketch", "d")
    for more, message in (({}, "Only one of 'photo' and 'sketch' has d"), ({"data": "photo"}, "a source for each")):
        with pytest.raises(vitcl.VitclError, match=message):
            vitcl.run(**given | more, scenario="domain")


def test_a_domain_run_resumes_and_a_method_that_cannot_relearn_a_class_says_so(tiny_settings):
    given = {
        "data": [write_classes(name, "ab", 10, (12, 9 + len(name))) for name in ("day", "night")],
        "scenario": "domain",
    }
    with pytest.raises(KeyboardInterrupt):
        tiny_run("stopped", **given, classes=2, callbacks=[stop_at(2)])
    assert_same_run(tiny_run("stopped", **given, classes=2).folder, tiny_run("whole", **given, classes=2).folder)
    with pytest.raises(vitcl.DataError, match="learns each class once"):
        vitcl.run(**tiny_settings("ease") | given)
