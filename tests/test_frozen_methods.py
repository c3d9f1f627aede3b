"""nearest-mean, ranpac and fcl-vit, through the Learner and through runs."""

import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FEW, assert_identical, first_stage, lesson, numbers, state
from safetensors.torch import load_file
from sklearn.linear_model import Ridge

import vitcl
from vitcl.methods.scoring import all_scores
from vitcl.models import backbone
from vitcl.models.checkpoints import write_toy_checkpoint
from vitcl.runs.setup import resolve_run
from vitcl.training.cache import summarize_cache

VARIANTS = {
    "nearest-mean": {"method": "nearest-mean"},
    "ranpac": {"method": "ranpac", "random_features": 300},
    "adapter": {"method": "ranpac", "random_features": 300, "adapter": True, "epochs": 1, "adapter_width": 8},
    "fcl-vit": {"method": "fcl-vit", "random_features": 300, "fisher_samples": 8},
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)
SMALL_RUN = {"classes": 4, "train_per_class": 12, "test_per_class": 10, "report": False, "progress": False}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write_toy_checkpoint(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def settings(toy):
    return lambda variant, **more: VARIANTS[variant] | {"backbone": toy, "device": "cpu"} | more


@pytest.fixture
def taught(settings):
    def teach(variant, *lessons, **more):
        learner = vitcl.Learner(**settings(variant, **more))
        for images in lessons:
            learner.learn(images, progress=False)
        return learner

    return teach


def right(learner, images):
    predictions = learner.predict(images.pictures)
    return np.array([found.label == images.classes[y] for found, y in zip(predictions, images.labels, strict=True)])


@every_variant
def test_saving_and_loading_changes_nothing_now_or_later(taught, digits, variant):
    learner = taught(variant, lesson(digits, "012"))
    learner.save("model")
    loaded, probes = vitcl.Learner.load("model", device="cpu"), digits.test.pictures[:20]
    assert loaded.predict(probes, top=3) == learner.predict(probes, top=3)
    for each in (learner, loaded):
        each.learn(lesson(digits, "34"), progress=False)
    assert_identical(state(learner), state(loaded))


@every_variant
def test_a_model_folder_holds_neither_images_nor_the_backbone(taught, digits, variant):
    shapes = []
    for per_class in (5, 20):
        taught(variant, lesson(digits, "012", per_class), keep_features=False).save(folder := Path(f"model{per_class}"))
        (weights,) = folder.glob("*.safetensors")
        assert {path.name for path in folder.iterdir()} <= {"model.json", ".lock", weights.name}
        shapes.append(
            {name: tensor.shape for name, tensor in load_file(weights).items() if name not in ("_seen", "_signatures")}
        )
    assert shapes[0] == shapes[1], "nothing is kept for each image but its hashes"
    assert not any("attn" in name or len(shape) > 3 for name, shape in shapes[0].items())


@every_variant
def test_a_model_follows_its_backbone_to_another_place_and_refuses_other_weights(taught, digits, toy, variant):
    learner = taught(variant, lesson(digits, "01"), backbone=shutil.copytree(toy, "here"))
    learner.save("model")
    expected = learner.predict(digits.test.pictures[:5])
    Path("here").rename("there")
    with pytest.raises(vitcl.SettingsError, match="is not a folder"):
        vitcl.Learner.load("model")
    assert vitcl.Learner.load("model", backbone="there", device="cpu").predict(digits.test.pictures[:5]) == expected
    for other in ({"seed": 1}, {"dim": 24}):
        with pytest.raises(vitcl.FolderError, match="other weights"):
            vitcl.Learner.load("model", backbone=write_toy_checkpoint(Path("there"), **other))


@pytest.mark.parametrize("variant", ["nearest-mean", "ranpac"])
def test_a_run_on_a_warm_cache_never_loads_the_backbone(settings, monkeypatch, variant):
    cold = vitcl.run(out="cold", **SMALL_RUN, **settings(variant))
    monkeypatch.setattr(backbone, "_network", lambda *_: pytest.fail("the backbone was asked for"))
    assert numbers(vitcl.run(out="warm", **SMALL_RUN, **settings(variant))) == numbers(cold)


def test_fcl_vit_passes_each_image_through_phase_one_once_and_needs_no_cache(settings, toy, monkeypatch):
    seen, layer = [], backbone.Backbone.open(toy).network(torch.device("cpu")).patch_embed
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]))):
        cached = vitcl.run(out="a", **SMALL_RUN, **settings("fcl-vit", precision="fp32"))
        vitcl.run(out="b", **SMALL_RUN, **settings("ranpac", precision="fp32"))
    assert sum(seen) == 4 * (12 + 10)
    assert cached.task_il == cached.classifiers["heads"].task_il
    assert cached.class_il == cached.classifiers["combined"].class_il
    assert cached.parameters == 2 * 2 * 48**2 + 48 * 4 and cached.memory == [0, 0]
    monkeypatch.setenv("VITCL_CACHE_GB", "0")
    monkeypatch.setenv("VITCL_CACHE", "none")
    assert vitcl.run(out="c", **SMALL_RUN, **settings("fcl-vit", precision="fp32")).classifiers == cached.classifiers


@every_variant
def test_predictions_do_not_depend_on_the_batch_or_fill_the_cache(taught, digits, variant):
    learner, images = taught(variant, lesson(digits, "0123")), digits.test.take(range(40))
    held = summarize_cache()
    together = learner.predict(images.pictures)
    alone = [learner.predict([picture])[0] for picture in images.pictures]
    assert summarize_cache() == held
    assert [found.label for found in together] == [found.label for found in alone]
    plain, cached = (all_scores(learner.method, images, recurring) for recurring in (False, True))
    torch.testing.assert_close(plain, cached, atol=0.02, rtol=0)


@pytest.mark.parametrize("variant", ["ranpac", "adapter", "fcl-vit"])
def test_scores_can_be_exported_before_the_backbone_was_ever_loaded(taught, digits, variant):
    class Scores(torch.nn.Module):
        def __init__(self, method):
            super().__init__()
            self.method = method

        def forward(self, inputs):
            return next(iter(self.method.scores(inputs).values()))

    module, inputs = Scores(taught(variant, lesson(digits, "012")).method), torch.randn(5, 3, 16, 16)
    backbone._network.cache_clear()
    program = torch.export.export(module, (inputs[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(program.module()(inputs), module(inputs))


@every_variant
def test_rollout_works_on_the_encoder(taught, digits, variant):
    from vitcl.analysis.rollout import attention_rollout

    method = deepcopy(taught(variant, lesson(digits, "01")).method)
    heat = attention_rollout(method.encoder(), method.inputs(digits.test.take(range(3))))
    assert heat.shape == (3, 4, 4) and (heat > 0).all()


@pytest.mark.parametrize("variant", ["nearest-mean", "ranpac"])
@pytest.mark.parametrize("seed", range(3))
def test_any_cut_into_lessons_gives_the_model_of_one_lesson(taught, digits, variant, seed):
    """Some lessons bring new classes, some only known ones, and the last is a single image."""
    images = lesson(digits, "01234", 30)
    parts = np.split(np.random.RandomState(seed).permutation(150), [3, 40, 149])
    whole, pieces = (
        taught(variant, images, precision="fp32"),
        taught(variant, *map(images.take, parts), precision="fp32"),
    )
    probes = digits.test.select(list("01234")).pictures
    agree = [a.label == b.label for a, b in zip(whole.predict(probes), pieces.predict(probes), strict=True)]
    assert np.mean(agree) > 0.99


@every_variant
def test_classes_of_one_to_three_images(taught, digits, variant):
    lessons = lesson(digits, "01", 1), lesson(digits, "2", 2) + lesson(digits, "3", 3)
    learner = taught(variant, *lessons)
    assert right(learner, lessons[0] + lessons[1]).all()
    assert all(0.25 <= found.score <= 1 for found in learner.predict(digits.test.pictures[:20]))


def test_a_small_class_is_not_drowned_by_large_ones(taught, digits):
    learner = taught("ranpac", lesson(digits, "1234", 120), lesson(digits, "0", 3))
    assert right(learner, digits.test.select(["0"])).mean() > 0.7
    assert right(learner, digits.test.select(list("1234"))).mean() > 0.9


@pytest.mark.parametrize("variant", ["nearest-mean", "ranpac", "fcl-vit"])
def test_scores_are_about_as_high_as_the_accuracy(taught, digits, variant):
    learner = taught(variant, lesson(digits, "01234", 20), lesson(digits, "56789", 20))
    sure = np.mean([found.score for found in learner.predict(digits.test.pictures)])
    assert abs(sure - right(learner, digits.test).mean()) < 0.12


@pytest.mark.parametrize("ridge", [30.0, "evidence", "holdout"])
def test_ranpac_is_scikit_learns_ridge_regression(taught, digits, ridge):
    lessons = lesson(digits, "012"), lesson(digits, "34")
    method, images = taught("ranpac", *lessons, ridge=ridge, precision="fp32").method, lessons[0] + lessons[1]
    hidden = (
        (torch.cat(list(method.cached_features(images).in_order())) @ method.ridge.projection).clamp(min=0).double()
    )
    oracle = Ridge(method.ridge.penalty.item(), fit_intercept=False).fit(hidden, np.eye(5)[images.labels])
    np.testing.assert_allclose(hidden @ method.ridge.weight.double(), oracle.predict(hidden), atol=2e-3)
    assert isinstance(ridge, str) or method.ridge.penalty == ridge


def test_the_adapter_learns_in_the_first_task_only(taught, digits):
    learner = taught("adapter", lesson(digits, "012"))
    first = deepcopy(learner.method.adapters.state_dict())
    assert first["0.3.weight"].abs().sum() > 0
    assert_identical(first, learner.learn(lesson(digits, "34"), progress=False).method.adapters.state_dict())
    assert "with an adapter" in summarize_cache()[0].about


@pytest.mark.parametrize(
    ("variant", "lessons", "message"),
    [
        ("fcl-vit", ["01", "123"], "already knows 1"),
        ("fcl-vit", ["01", "0"], "already knows 0"),
        ("fcl-vit", ["01", "2"], "two new classes"),
        ("adapter", ["0"], "two classes"),
    ],
)
def test_lessons_that_are_refused(taught, digits, variant, lessons, message):
    learner = taught(variant, *(lesson(digits, classes) for classes in lessons[:-1]))
    before = state(learner)
    with pytest.raises(vitcl.DataError, match=message):
        learner.learn(lesson(digits, lessons[-1], 20))
    assert_identical(before, state(learner))


def test_ewc_holds_the_tsbs_and_old_heads_never_move(taught, digits, toy):
    network, moved = backbone.Backbone.open(toy).network(torch.device("cpu")), {}
    frozen = deepcopy(network.state_dict())
    for strength in (1e-9, 100):
        learner = taught("fcl-vit", lesson(digits, "012"), ewc_lambda=strength, epochs=10)
        before = state(learner)
        after = state(learner.learn(lesson(digits, "34"), progress=False))
        moved[strength] = (after["folded"] - before["folded"]).norm()
        assert torch.equal(before["heads.0.weight"], after["heads.0.weight"])
    assert moved[100] < moved[1e-9] / 3
    assert_identical(frozen, network.state_dict())


def test_untrained_tsbs_stay_as_they_started(taught, digits):
    learner = taught("fcl-vit")
    fixed = vitcl.Learner("fcl-vit", backbone=learner.settings["backbone"], train_tsbs=False, random_features=50)
    assert_identical(learner.method.model.state_dict(), fixed.learn(lesson(digits, "01")).method.model.state_dict())


def test_the_task_free_prediction_leaves_the_papers_training_alone(taught, digits):
    lessons = lesson(digits, "01"), lesson(digits, "23")
    ours, other = taught("fcl-vit", *lessons), taught("fcl-vit", *lessons, phase2_weight=0, ridge=5)
    first, second = (all_scores(learner.method, digits.test) for learner in (ours, other))
    assert torch.equal(first["heads"], second["heads"])
    assert torch.equal(second["combined"].argmax(1), second["phase-1"].argmax(1))
    assert not torch.equal(first["combined"].argmax(1), first["phase-1"].argmax(1))


def test_the_papers_scale():
    from vitcl.runs.setup import resolve_run

    paper = resolve_run({"method": "fcl-vit", "scale": "paper"}).settings.in_effect()
    expected = {"backbone": "google/vit-base-patch16-224", "image_size": None, "epochs": 100, "batch_size": 128}
    assert paper.items() >= (expected | {"lr": 1e-3, "dropout": 0.5, "ewc_lambda": 100, "fisher": "raw"}).items()
    small = resolve_run({"method": "ranpac"}).settings
    assert (small.backbone, small.image_size) == ("facebook/dinov2-small", 112)


def test_a_result_counts_only_the_parameters_that_train(tiny_settings):
    result = vitcl.run(train_tsbs=False, report=False, progress=False, **tiny_settings("fcl-vit"), **FEW)
    assert result.parameters == 4 * 48  # the heads alone


def test_the_adapter_does_not_mirror_digits(tiny_settings, digits):
    def adapted(**settings):
        learner = vitcl.Learner(**tiny_settings("ranpac"), adapter=True, **settings)
        return first_stage(learner, lesson(digits, "37")).prepare(pixels, torch.zeros(32, dtype=torch.int64)).inputs

    pixels = torch.arange(16, dtype=torch.uint8).expand(32, 3, 16, 16)
    assert len(adapted(flip=False).unique(dim=0)) == 1 and len(adapted().unique(dim=0)) == 2
    assert resolve_run(tiny_settings("ranpac") | {"adapter": True}).settings.flip is False
