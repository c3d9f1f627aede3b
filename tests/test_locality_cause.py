"""The parts of the experiment on locality as a cause, and the fast recipe."""

import numpy as np
import pytest
import torch
from helpers import TINY_RUN, assert_same_run, stop_at, tiny_run

import vitcl
from vitcl.book.evidence import FAILED, HELD, UNCLEAR, Interval
from vitcl.layers.stem import ConvStem
from vitcl.runs.setup import resolve_run


def growth(name, **settings):
    more = {"attention": "gpsa", "depth": 2, "epochs": 8, "batch_size": 8, "lr": 2e-2, "finetune_epochs": 0}
    first, last = np.array(tiny_run(name, **more | settings).nonlocality)
    return first.tolist(), last / first


def test_the_penalties_hold_and_push_nonlocality_and_leave_the_first_task_alone():
    (start, free), (same, held), (also, pushed) = (
        growth(name, **{"penalty": f"vitcl.retention.locality:{name}", "penalty_weight": 100} if name != "free" else {})
        for name in ("free", "hold", "push")
    )
    assert start == same == also and abs(held - 1).max() < abs(free - 1).max() / 2
    assert pushed == pytest.approx(1.12, abs=0.04)


@pytest.mark.parametrize(("method", "lacks"), [("finetune", "a teacher"), ("icarl", "a backbone with attention")])
def test_a_method_without_a_teacher_or_attention_cannot_hold_its_locality(method, lacks):
    settings = {"method": method, "backbone": "resnet32", "classes": 4, "train_per_class": 4, "epochs": 1}
    with pytest.raises(vitcl.SettingsError, match=f"needs {lacks}"):
        vitcl.run(**settings, penalty="vitcl.retention.locality:hold")


def test_shares_have_the_sizes_of_the_tasks_and_between_them_every_image_once():
    settings = {"split": [4, 2, 4], "train_per_class": 50, "test_per_class": 10}
    by_class, by_share = (resolve_run(settings | {"scenario": kind}).scenario for kind in ("class", "instance"))
    shares = [by_share.training_images(task) for task in range(3)]
    assert [share.counts.tolist() for share in shares] == [[count] * 10 for count in (20, 10, 20)]
    assert [len(share) for share in shares] == [len(by_class.training_images(task)) for task in range(3)]
    for ours, theirs in ((shares[0] + shares[1] + shares[2], by_class.train), (by_share.test_images(2), by_class.test)):
        assert sorted(map(bytes, ours.pictures)) == sorted(map(bytes, theirs.pictures))
    with pytest.raises(vitcl.DataError, match="too few images"):
        _ = resolve_run({"scenario": "instance", "train_per_class": 3}).scenario


def test_a_run_on_shares_takes_as_many_steps_as_one_on_classes():
    steps = [tiny_run(kind, scenario=kind, memory=8, batch_size=8).history for kind in ("class", "instance")]
    assert steps[0][["task", "stage", "steps", "lr"]].equals(steps[1][["task", "stage", "steps", "lr"]])


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [((1, 0.9), HELD), ((-1, 0.9), FAILED), ((0.3, 0.91), "no effect larger than 1.3"), ((1, 1.1), UNCLEAR)],
)
def test_a_narrow_interval_around_zero_is_an_answer(interval, verdict):
    assert Interval(*interval).verdict(small=2) == verdict


@pytest.mark.parametrize("patch", [1, 2, 4, 16])
def test_the_stem_gives_a_token_for_each_patch(patch):
    assert ConvStem(24, patch)(torch.randn(2, 3, 32, 32)).shape == (2, 24, 32 // patch, 32 // patch)


@pytest.mark.parametrize("method", ["icarl", "dytox+"])
def test_a_run_with_the_stem_resumes_to_the_bit(method):
    settings = {"method": method, "recipe": "fast", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        tiny_run("stopped", **settings, callbacks=[stop_at(2)])
    assert_same_run(tiny_run("stopped", **settings).folder, tiny_run("whole", **settings).folder)


def test_the_fast_recipe_belongs_to_the_small_convit_and_is_not_the_default():
    assert [resolve_run(given).settings.stem for given in ({}, {"recipe": "fast"})] == ["patch", "conv"]
    for given in ({"scale": "paper"}, {"backbone": "resnet32"}, {"recipe": "authors"}):
        with pytest.raises(vitcl.SettingsError, match="'recipe' has no effect"):
            resolve_run({"recipe": "fast"} | given)
    with pytest.raises(vitcl.SettingsError, match="power of two"):
        resolve_run(TINY_RUN | {"stem": "conv", "image_size": 12, "patch_size": 3})
