"""FeCAM and AnaCP, against their equations written the slow way."""

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, normalize, one_hot
from torch.testing import assert_close

import vitcl
from vitcl.methods.anacp import ContrastiveProjection, spread
from vitcl.methods.fecam import Mahalanobis

LABELS = torch.arange(4).repeat(30)
POINTS = torch.randn(124, 10, generator=torch.Generator().manual_seed(0))
POINTS = POINTS[:4][LABELS] + POINTS[4:] * torch.linspace(0.2, 1, 10)
UNIT = normalize(POINTS)
KINDS = [lambda: Mahalanobis(10, 1), lambda: ContrastiveProjection(10, 50, 2, 1.0, 40)]


def taught(kind, *lessons):
    torch.manual_seed(0)
    classifier = kind()
    classifier.grow(4)
    for rows in lessons:
        classifier.learn(POINTS[rows], LABELS[rows])
    return classifier


def test_fecam_is_the_distance_under_each_shrunk_correlation_matrix():
    expected = np.zeros((120, 4))
    for label in range(4):
        own = UNIT[label == LABELS].numpy()
        shrunk = np.cov(own.T) + np.cov(own.T).diagonal().mean() * np.eye(10)
        correlation = shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal()))
        expected[:, label] = [gap @ np.linalg.solve(correlation, gap) for gap in UNIT.numpy() - own.mean(0)]
    assert_close(-taught(KINDS[0], LABELS < 2, LABELS >= 2).outputs(UNIT), torch.tensor(expected).float())


def test_anacps_projections_are_ridge_regressions_on_the_spread_means():
    classifier = taught(KINDS[1], LABELS < 2, LABELS >= 2)
    means = torch.stack([UNIT[label == LABELS].mean(0) for label in range(4)]).double()
    targets = spread(means, (UNIT - means[LABELS]).T.cov(correction=0) + 1e-4 * torch.eye(10))
    for layer in classifier.layers:
        hidden = gelu(UNIT @ layer.projection).double()
        weight = torch.linalg.solve(hidden.T @ hidden + torch.eye(50), hidden.T @ one_hot(LABELS).double() @ targets)
        assert_close(layer(UNIT), (hidden @ weight).float(), atol=1e-3, rtol=0)
    assert (classifier(POINTS).argmax(1) == LABELS).float().mean() > 0.9


@pytest.mark.parametrize("flip", [True, False])
def test_anacp_on_the_last_blocks_has_multiviews_features_and_keeps_them_when_saved(tiny_settings, digits, flip):
    images, views = digits.train.select(["0", "1", "2"]).first(8), {"last_blocks": 2, "flip": flip}
    plain = vitcl.Learner(**tiny_settings("anacp")).learn(images, progress=False)  # which fills the cache first
    learner = vitcl.Learner(**tiny_settings("anacp") | views).learn(images, progress=False)
    learner.save("model")

    wanted = vitcl.Learner(**tiny_settings("multiview") | views).features(images)
    assert wanted.shape[1] == 4 * plain.features(images).shape[1]
    assert np.array_equal(learner.features(images), wanted)
    assert np.allclose(learner.method.classifier.sums.sum(0), normalize(torch.tensor(wanted)).sum(0), atol=0.01)
    assert vitcl.Learner.load("model").predict(images) == learner.predict(images)


def test_spreading_adds_one_to_each_singular_value():
    means = torch.tensor([[3.0, 0, 9], [-3, 0, 9], [0, 2, 9], [0, -2, 9]]).double()
    wider = means * torch.tensor([1 + 1 / 18**0.5, 1 + 1 / 8**0.5, 1]).double()
    assert_close(spread(means, torch.eye(3).double()), normalize(wider))


@pytest.mark.parametrize("kind", KINDS)
def test_lessons_in_any_order_and_taking_back_give_the_same_classifier(kind):
    rows = torch.arange(120)
    whole, parts = taught(kind, rows), taught(kind, rows[70:], rows[:1])
    parts.learn(POINTS[:9], 3 - LABELS[:9])
    parts.unlearn(POINTS[:9], 3 - LABELS[:9])
    parts.learn(POINTS[1:70], LABELS[1:70])
    assert_close(parts.outputs(UNIT), whole.outputs(UNIT), atol=5e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_one_image_a_class_is_enough(kind):
    assert taught(kind, torch.arange(4))(POINTS[:4]).argmax(1).tolist() == [0, 1, 2, 3]
