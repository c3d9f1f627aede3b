"""Novelty, the audit and calibration, against their definitions written the slow way."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import lesson, pairs, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import vitcl
from vitcl.bench.own_photos import Draw, answering
from vitcl.learner.auditing import STRONG, find_suspects
from vitcl.learner.evaluation import calibration_error
from vitcl.learner.known_images import KnownImages
from vitcl.learner.novelty import Novelty
from vitcl.models.holding_out import held_out
from vitcl.models.ridge import RandomRidge, RidgeSettings


def clusters(counts, dim=12, seed=0):
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    features = np.random.default_rng(99).normal(size=(len(counts), dim))[labels] + random.normal(
        size=(len(labels), dim)
    )
    return torch.tensor(features).float(), torch.tensor(labels)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def slow_fits(known, labels, weights, x):
    ridge = Ridge(1, fit_intercept=False).fit(known, np.eye(3)[labels], sample_weight=weights).predict([x])[0]
    means = unit(np.stack([known[labels == label].mean(0) for label in range(3)]))
    return ridge + means @ x


def bursts(counts, shots, seed=0):
    """Each sample of `clusters` several times, with slight changes."""
    features, labels = (part.repeat_interleave(shots, 0) for part in clusters(counts, 48, seed))
    return features + 0.15 * torch.randn_like(features), labels


def test_novelty_and_its_held_out_form_are_what_refitting_gives():
    (features, labels), (probes, _) = bursts([2, 5, 3], 2), clusters([2, 2, 2, 2], 48, seed=1)
    novelty, (groups,) = Novelty(features, labels), held_out(features, labels, torch.arange(20))
    known, labels = unit(features.numpy()), labels.numpy()
    weights = 20 / 3 / np.bincount(labels)[labels]
    wanted = [1 - slow_fits(known, labels, weights, x).max() / 2 for x in unit(probes.numpy())]
    assert novelty(probes).tolist() == pytest.approx(wanted, abs=1e-5)
    for row, fits in zip(groups.rows.tolist(), novelty.fits(groups)[0], strict=True):
        rest = np.arange(20) // 2 != row // 2
        assert fits.numpy() == pytest.approx(slow_fits(known[rest], labels[rest], weights[rest], known[row]), abs=1e-5)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 15), st.sampled_from([1, 10]))
def test_groups_divide_the_rows_and_keep_within_a_class(counts, shots, burst):
    features, labels = bursts(counts, shots)
    batches = list(held_out(features, labels, torch.randperm(len(labels)), burst))
    assert sorted(torch.cat([groups.rows for groups in batches]).tolist()) == list(range(len(labels)))
    for groups in batches:
        own = labels[groups.rows]
        assert (own[:, None] == own)[groups.together].all()
        assert (groups.sizes <= (labels.bincount()[own] // 2).clamp(min=burst)).all()


@pytest.mark.parametrize(
    ("counts", "shots"), [([1] * 15, 1), ([2] + [1] * 14, 1), ([1] * 15, 5), ([2] * 15, 5), ([10] * 15, 3)]
)
def test_the_threshold_holds_for_single_photos_and_bursts(counts, shots):
    novelty, (new, labels) = Novelty(*bursts(counts, shots)), clusters([100] * 30, 48, seed=1)
    unknown = (novelty(new) > novelty.threshold(0.95)).float()
    assert unknown[labels < 15].mean() < 0.09 and unknown[labels >= 15].mean() > 0.2


def test_the_cautious_threshold_gives_way_to_the_measured_one_between_distant_classes():
    features, labels = clusters([200] * 3, 48)
    novelty = Novelty(features[labels < 2], labels[labels < 2])
    assert (novelty(features[labels == 2]) > novelty.threshold(0.95)).all()


@pytest.mark.parametrize("random_features", [32, 512], ids=["primal", "dual"])
def test_bursts_do_not_make_the_ridge_surer_than_it_is(random_features):
    def noisy(count, seed):
        features, labels = clusters([count] * 10, 48, seed)
        return features + 2.5 * torch.randn_like(features), labels

    (features, labels), (new, truth) = noisy(6, 0), noisy(200, 1)
    features, labels = features.repeat(4, 1) + 0.3 * torch.randn(240, 48), labels.repeat(4)
    ridge = RandomRidge(48, RidgeSettings.resolve({"random_features": random_features}))
    ridge.refit(features, labels, 10, torch.ones(240, dtype=torch.bool))
    scores, answers = ridge(new).softmax(1).max(1)
    assert calibration_error(scores, answers == truth) < 10


def test_the_audit_finds_a_mislabelled_burst_and_spares_the_rest():
    features, labels = bursts([4] * 3, 3)
    labels[:3] = 1
    known = KnownImages(np.arange(36), labels.numpy(), features.half(), np.array(list(map(str, range(36))), object))
    found = find_suspects(known, "abc", known.hashes)
    assert {key for key, one in found if one.suspicion > 0} == {0, 1, 2} and found[2][1].suspicion > STRONG


@pytest.mark.parametrize("share", [0.8, 0.95])
def test_the_threshold_keeps_the_stated_share_of_new_images(share):
    novelty, (new, _) = Novelty(*clusters([100] * 8)), clusters([500] * 8, seed=1)
    assert (novelty(new) <= novelty.threshold(share)).float().mean().item() == pytest.approx(share, abs=0.03)


def test_there_is_no_threshold_for_a_single_image_or_for_a_share_of_one():
    assert Novelty(*clusters([1])).threshold(0.95) is None and Novelty(*clusters([5, 5])).threshold(1) is None
    assert Novelty(*clusters([2])).threshold(0.95) > 0


def test_the_dual_ridge_holds_out_a_fifth_as_scikit_learn_would():
    features, labels = (
        part[torch.randperm(600, generator=torch.Generator().manual_seed(0))] for part in clusters([200] * 3)
    )
    ridge = RandomRidge(12, RidgeSettings.resolve({"random_features": 640, "ridge": "holdout"}))
    ridge.refit(features, labels, 3, torch.ones(600, dtype=torch.bool))
    hidden, targets, penalty = ridge.hidden(features).double().numpy(), np.eye(3)[labels], ridge.penalty.item()

    def error(penalty):
        fitted = Ridge(penalty, fit_intercept=False).fit(hidden[120:], targets[120:])
        return np.square(fitted.predict(hidden[:120]) - targets[:120]).sum()

    assert not len(ridge.triangle) and error(penalty) < min(error(penalty * 10**0.5), error(penalty / 10**0.5))
    assert ridge.weight.numpy() == pytest.approx(
        Ridge(penalty, fit_intercept=False).fit(hidden, targets).coef_.T, abs=1e-5
    )


def test_the_dual_ridge_is_the_primal_one():
    features, labels = clusters([4, 9, 6])
    dual, primal = (RandomRidge(12, RidgeSettings.resolve({"random_features": 64})) for _ in range(2))
    primal.projection = dual.projection
    primal.grow(3)
    primal.learn(features, labels)
    dual.refit(features, labels, 3, torch.ones(19, dtype=torch.bool))
    assert not len(dual.triangle) and dual.penalty.item() == pytest.approx(primal.penalty.item(), rel=1e-4)
    torch.testing.assert_close(dual.outputs(features), primal.outputs(features), atol=1e-3, rtol=0)


def test_the_calibration_error_by_hand():
    scores, right = torch.tensor([0.95, 0.97, 1.0, 0.5, 0.52]), torch.tensor([True, True, False, True, True])
    assert calibration_error(scores, right) == pytest.approx(100 * (0.92 + 0.98) / 5, abs=1e-3)


@pytest.fixture(scope="module")
def learner(tiny_settings, digits):
    return vitcl.Learner(**tiny_settings("ranpac")).learn(lesson(digits, "01234", 30), progress=False)


def test_evaluate_counts_the_classes_that_the_model_lacks_as_strangers(learner, digits):
    found, answers = learner.evaluate(digits.test), learner.predict(digits.test.pictures)
    stranger, (unknown, novelty) = digits.test.labels > 4, np.array([(a.unknown, a.novelty) for a in answers]).T
    assert (unknown == (novelty > learner.threshold)).all() and found.strangers == stranger.sum()
    assert found.auroc == pytest.approx(roc_auc_score(stranger, novelty), abs=1e-3)
    assert (found.kept, found.rejected) == pytest.approx(
        (100 - 100 * unknown[~stranger].mean(), 100 * unknown[stranger].mean()), abs=0.01
    )
    assert found.accuracy == learner.evaluate(digits.test.select(list("01234"))).accuracy


def test_the_share_changes_for_one_use_or_for_good(learner):
    learner.save("model")
    looser = vitcl.Learner.load("model", known_share=0.99)
    assert looser.threshold > learner.threshold == vitcl.Learner.load("model").threshold
    looser.save("model")
    assert vitcl.Learner.load("model").threshold == looser.threshold


@pytest.mark.slow
def test_onnx_says_unknown_as_the_learner_does(learner, digits):
    learner.export("model.onnx")
    session, side = onnxruntime.InferenceSession("model.onnx"), learner.method.preprocessing.canvas
    pictures = [np.array(Image.fromarray(one).resize((side, side))) for one in digits.test.pictures[:80]]
    novelty, unknown = session.run(["novelty", "unknown"], {"pixels": np.stack(pictures)})
    wanted = learner.predict(pictures)
    assert novelty.tolist() == pytest.approx([one.novelty for one in wanted], abs=1e-3)
    assert unknown.tolist() == [one.unknown for one in wanted] and 0 < unknown.sum() < 80


@pytest.fixture
def birds(cli, tiny_settings):
    """A model that has learned one wren as an owl. Gives what `learn` said."""
    write_classes("photos", ["owl", "wren", "heron"], 20)
    shutil.move("photos/wren/3.png", "photos/owl/$odd$.png")
    return cli("learn", "birds", "photos", *pairs(tiny_settings("ranpac")))


def test_every_format_of_predict_can_say_unknown(learner, digits, cli):
    learner.save("model")
    Image.new("RGB", (16, 16), "white").save("blank.png")
    Image.fromarray(digits.test.select(["0"]).pictures[0]).save("zero.png")
    line = ["predict", "model", "blank.png", "zero.png"]
    stranger, zero = json.loads(cli(*line, "--format", "json").stdout)
    assert (stranger["unknown"], zero["unknown"]) == (True, False) and stranger["novelty"] > zero["novelty"]
    assert ["unknown" in row.split() for row in cli(*line).stdout.splitlines()[1:]] == [True, False]
    assert "novelty" in cli(*line, "--format", "csv", "--novelty").stdout.splitlines()[0]
    rows = csv.DictReader(cli(*line, "--format", "csv").stdout.splitlines())
    assert [row["unknown"] for row in rows] == ["true", "false"]
    assert not json.loads(cli(*line, "--format", "json", "--set", "known_share=1").stdout)[0]["unknown"]


def test_learn_and_audit_name_the_wrong_label_until_it_is_corrected(birds, cli):
    assert "1 label looks wrong" in birds.stderr and "$odd$.png (wren?)" in birds.stderr
    for data in ([], ["photos"]):
        first, *_ = json.loads(cli("audit", "birds", *data, "--format", "json").stdout)
        assert list(first) == ["path", "label", "suggested", "suspicion"]
        assert (Path(first["path"]).name, first["label"], first["suggested"]) == ("$odd$.png", "owl", "wren")
    ranked = [one.suspicion for one in vitcl.Learner.load("birds").audit(top=99)]
    assert len(ranked) == 60 and ranked == sorted(ranked, reverse=True)

    shutil.move("photos/owl/$odd$.png", "photos/wren")
    assert "Moved 1 image: 1 from owl to wren." in cli("learn", "birds", "photos").stderr
    assert "fits its own class best" in cli("audit", "birds").stdout


def test_an_audit_of_new_data_learns_nothing(birds, cli):
    write_classes("more", ["heron", "tern"], 4, size=(9, 9))
    shutil.move("more/heron/0.png", "more/tern/heron.png")
    learner = vitcl.Learner.load("birds")
    first = learner.audit("more")[0]
    assert (Path(first.path).name, first.suggested) == ("heron.png", "heron") and "tern" not in learner.classes


def test_the_sheet_draws_only_files_that_are_still_the_ones_learned(birds, cli):
    def shows_the_wren():
        return (np.abs(np.array(Image.open("sheet.png").convert("RGB"), int) - colour).max(2) < 8).mean() > 0.01

    colour = np.array(Image.open("photos/owl/$odd$.png")).mean((0, 1))
    assert cli("audit", "birds", "--top", 1, "--sheet", "sheet.png").returncode == 0 and shows_the_wren()
    shutil.copy("photos/wren/0.png", "photos/owl/$odd$.png")
    assert "not where they were learned" in cli("audit", "birds", "--top", 1, "--sheet", "sheet.png").stderr
    assert not shows_the_wren()


def test_the_benchmark_of_photos_gives_the_figures_that_evaluate_does(tiny_settings, digits):
    settings, images = tiny_settings("ranpac") | {"precision": "fp32"}, digits.train.first(30)
    features = torch.cat(list(vitcl.Learner(**settings).method.cached_features(images).in_order()))
    draw = Draw.of(images.labels, features, np.random.default_rng(0))
    learner = vitcl.Learner(**settings).learn(images.take(draw.train.ravel()), progress=False)
    found = answering(learner, images, features, draw)
    wanted = learner.evaluate(images.take(np.r_[draw.test, draw.strangers]))
    keys = "accuracy", "calibration error", "kept at 0.95", "called unknown, all", "AUROC, all"
    assert [found[key] for key in keys] == pytest.approx(
        [wanted.accuracy, wanted.calibration_error, wanted.kept, wanted.rejected, wanted.auroc], abs=0.02
    )
