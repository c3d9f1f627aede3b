import numpy as np
import pytest
import torch
from helpers import assert_identical, fixture, lesson, state, tiny_learner, tiny_run
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import vitcl
from vitcl.data.augmentation import Batch
from vitcl.methods.dytox import DyToxPlus, merge_old
from vitcl.retention.distillation import Teacher

PAPER = DyToxPlus.schema().resolve({"scale": "paper"})


def paper_terms(given, labels, settings=PAPER):
    """The teacher is the identity, so a batch's inputs are its logits."""
    batch = Batch(given["teacher_logits"], labels, given["targets"])
    classification = settings.classification(given["logits"], batch.targets)
    return Teacher(nn.Identity(), 4, settings).losses(classification, given["logits"], batch)


def test_the_losses_match_the_authors_numbers():
    given = fixture("losses")
    terms = paper_terms(given, given["labels"])
    divergence = PAPER.classification(given["divergence_logits"], merge_old(given["targets"], 4))
    assert_close(terms["classification"], given["classification"])
    assert_close(terms["distillation"], given["distillation"])
    assert_close(PAPER.divergence_weight * divergence, given["divergence"])


def test_the_gradient_of_the_losses_is_the_hand_computed_one():
    given = fixture("losses")
    logits, old = given["logits"].requires_grad_(), given["labels"] < 4
    sum(paper_terms(given, given["labels"]).values()).backward()
    expected = (3 / 7) * (logits.sigmoid() - given["targets"]) / logits.numel()
    expected[old, :4] += (
        (4 / 7) * (logits[old, :4].softmax(1) - given["teacher_logits"][old].softmax(1)) / (4 * old.sum())
    )
    assert_close(logits.grad, expected)


def test_with_no_old_row_nothing_is_distilled_and_bce_is_unweighted():
    given = fixture("losses")
    terms = paper_terms(given, torch.full((8,), 5))
    assert terms["distillation"] == 0
    assert_close(terms["classification"], given["classification"] * 7 / 3)


def test_the_softmax_loss_distils_every_row_at_its_temperature():
    given, settings = fixture("losses"), DyToxPlus.schema().resolve({"temperature": 3, "distill_weight": 0.5})
    student, teacher = (given["logits"][:, :4] / 3).log_softmax(1), (given["teacher_logits"] / 3).softmax(1)
    expected = 0.5 * 9 * nn.functional.kl_div(student, teacher, reduction="batchmean")
    assert_close(paper_terms(given, given["labels"], settings)["distillation"], expected)


def slow_herd(features, count):
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    chosen = []
    for _ in range(min(count, len(features))):
        left = [row for row in range(len(features)) if row not in chosen]
        chosen.append(min(left, key=lambda row: np.linalg.norm(features.mean(0) - features[[*chosen, row]].mean(0))))
    return chosen


@given(seed=st.integers(0, 999), rows=st.integers(3, 30), count=st.integers(0, 40))
def test_herding_is_icarls_algorithm(seed, rows, count):
    features = np.random.default_rng(seed).normal(1, 1, (rows, 6))
    assert vitcl.herd(features, count).tolist() == slow_herd(features, count)


@pytest.mark.parametrize("features", [torch.zeros(9, 4), torch.ones(9, 4), torch.ones(9, 4).half()])
def test_degenerate_features_give_distinct_exemplars(features):
    assert len(set(vitcl.herd(features, 5).tolist())) == 5


def test_herding_refuses_nan():
    with pytest.raises(ValueError, match="NaN"):
        vitcl.herd(torch.full((3, 2), torch.nan), 2)


def test_a_class_smaller_than_its_quota_keeps_all_it_has(digits):
    learner = tiny_learner(memory=40).learn(lesson(digits, "0", 3) + lesson(digits, "1", 30))
    assert learner.method.memory.labels.bincount().tolist() == [3, 20]


def test_exemplars_are_unaugmented_and_independent_of_the_random_state(digits):
    images, states = lesson(digits, "01"), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        learner = tiny_learner(memory=6, randaugment=9).learn(images)
        states.append(state(learner))
    assert_identical(*states)

    method, zeros = learner.method, images.select(["0"])
    chosen = vitcl.herd(method.infer(method.backbone, zeros), 3)
    assert np.array_equal(method.memory.pixels[:3], np.stack(zeros.take(chosen).pictures))


def test_the_memory_keeps_to_its_budget():
    assert tiny_run("total", classes=8, memory=13).memory == [12, 12, 12, 8]
    assert tiny_run("each", classes=6, memory_per_class=3).memory == [6, 12, 18]


def test_a_memory_smaller_than_the_classes_is_refused_before_training(tmp_path):
    with pytest.raises(vitcl.SettingsError, match=r"memory=3 .* 4 classes"):
        tiny_run(memory=3)
    assert not (tmp_path / "run").exists()
