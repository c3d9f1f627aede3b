"""What keeps large jobs cheap changes none of their answers. No test here asserts a speed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES

import vitcl
from vitcl.analysis.accuracy_plots import plot_confusion
from vitcl.models.holding_out import for_calibration
from vitcl.models.ridge import RandomRidge, RidgeSettings
from vitcl.runs.measuring import Record
from vitcl.runs.run_state import State


def test_a_huge_lesson_is_calibrated_on_a_few_hundred_samples():
    labels = torch.arange(30_000) // 3
    groups = for_calibration(torch.randn(30_000, 64), labels, torch.randperm(30_000), labels.bincount())
    assert len(groups.rows.unique()) == 500


def test_the_ridge_sums_of_many_classes_are_the_plain_product():
    ridge = RandomRidge(4, RidgeSettings.resolve({"random_features": 8}))
    features, labels = torch.randn(1500, 4), torch.randint(1100, (1500,))
    ridge.grow(600)
    ridge.grow(500)
    assert torch.equal(ridge(features[:2]), torch.zeros(2, 1100))
    ridge.add(features, labels)
    torch.testing.assert_close(ridge.sums, ridge.hidden(features).T @ torch.eye(1100)[labels])
    assert not ridge.weight.any()


def test_a_large_confusion_matrix_is_small_on_disk_and_whole_when_read():
    confusion, here = (3 * np.eye(500, dtype=int) + np.eye(500, k=7, dtype=int)).tolist(), Path()
    vitcl.Result.load(FIXTURES / "format-1/finished").model_copy(update={"confusion": confusion})._save(here)
    record = Record(class_il={}, task_il={}, memory=0, seconds=0, confusion=confusion)
    State(settings={}, data_fingerprint="", records=[record]).save(here)
    assert max(Path(name).stat().st_size for name in ("results.json", "progress.json")) < 30_000
    result = vitcl.Result.load(here)
    assert result.confusion == result.model_dump(mode="json")["confusion"] == confusion
    assert State.load(here).records[0].confusion == confusion

    content = json.loads(Path("results.json").read_text())
    assert content["confusion"][1] == {"1": 3, "8": 1}
    Path("results.json").write_text(json.dumps(content | {"confusion": [{"-1": 3}]}))
    with pytest.raises(vitcl.FolderError, match="confusion"):
        vitcl.Result.load(here)


def test_the_figure_of_many_classes_leaves_no_cell_out():
    confusion = np.eye(300)
    confusion[1, 299] = 1
    image = plot_confusion(confusion, [list(map(str, range(300)))]).axes[0].collections[0]
    assert image.get_array().shape == (100, 100) and image.get_array()[0, [0, 99]].tolist() == [75, 25]
