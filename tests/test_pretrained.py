"""The methods that tune a pretrained ViT, against the numbers of other people's code on the same weights and images.

fixtures/pilot.npz holds outputs of LAMDA-PILOT (Sun, Zhou, Ye and Zhan; commit 2647455) and, for FOSTER, of its
authors' code (Wang, Zhou, Ye and Zhan). `a.b` is the tensor b of a method or of the ViT, and `a:b` is a result.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fixture, lesson, pairs, write_classes
from safetensors.torch import save_file

import vitcl
from vitcl.methods.ease import completed
from vitcl.methods.foster import balanced_distillation
from vitcl.models.checkpoints import write_toy_checkpoint

PILOT = fixture("pilot")
BATCH = vitcl.Batch(PILOT["inputs"], torch.full((6,), 3), torch.eye(4)[[3] * 6])


def part(prefix):
    return {key.removeprefix(prefix): value for key, value in PILOT.items() if key.startswith(prefix)}


def as_pilots(name, tasks=2, **settings):
    write_toy_checkpoint(Path("toy"), dim=12, depth=5, size=8)
    save_file(part("vit."), "toy/model.safetensors")
    learner = vitcl.Learner(name, backbone="toy", device="cpu", **settings)
    learner._model.grow(*([f"{task}a", f"{task}b"] for task in range(tasks)))
    if name == "ease":
        learner.method.means = PILOT["ease.means"]
    assert learner.method.load_state_dict(part(f"{name}."), strict=False).unexpected_keys == []
    return learner.method


def close(found, key):
    torch.testing.assert_close(found.detach(), PILOT[key], atol=1e-4, rtol=1e-4)


def test_l2p():
    method = as_pilots("l2p", key_weight=1)
    close(method.features(BATCH.inputs), "l2p:features")
    close(5 - method.loss(None)(BATCH)["keys"], "l2p:similarity")


def test_dualprompt():
    method = as_pilots("dualprompt", key_weight=1)
    close(method.features(BATCH.inputs), "dualprompt:features")
    close(1 - method.loss(None)(BATCH)["keys"], "dualprompt:similarity")


def test_coda_prompt():
    method = as_pilots("coda-prompt", components=3, orthogonality=0.1)
    close(method.features(BATCH.inputs), "coda-prompt:features")
    close(method.loss(None)(BATCH)["orthogonality"], "coda-prompt:orthogonality")


def test_ease():
    method = as_pilots("ease", tasks=3, adapter_width=2)
    close(method.features(BATCH.inputs), "ease:features")
    close(completed(PILOT["ease:known"], [2, 2, 2]), "ease.means")
    close(method.scores(BATCH.inputs)["means"] / 16, "ease:scores")


def test_slcas_gaussians(monkeypatch):
    method, images = (
        as_pilots("slca", 1),
        vitcl.ImageSet([np.zeros((8, 8, 3), "u1")] * 40, np.arange(40) // 20, ("a", "b")),
    )
    monkeypatch.setattr(method, "infer", lambda *_: PILOT["slca:features"].flatten(0, 1))
    list(method.learn(vitcl.Task(0, images, 0)))
    close(method.means, "slca:means")
    close(method.factors @ method.factors.mT, "slca:covariances")


def test_fosters_compression():
    close(
        balanced_distillation(*(PILOT[f"foster:{key}"] for key in ("teacher", "student", "weights")), 2), "foster:loss"
    )


@pytest.mark.parametrize("name", ["finetune", "joint"])
def test_the_bounds_take_pretrained_weights_under_their_usual_names(name, cli, tiny_settings):
    settings = pairs(tiny_settings(f"{name}-pretrained") | {"method": name})
    for lesson_of in ("ab", "abc"):
        done = cli("learn", "model", write_classes(lesson_of, lesson_of), *settings)
        assert done.returncode == 0, done.stderr
    assert (learner := vitcl.Learner.load("model")).method.name == f"{name}-pretrained" and len(learner.classes) == 3


@pytest.mark.parametrize("name", ["l2p", "dualprompt", "coda-prompt", "ease", "slca", "finetune-pretrained"])
def test_a_model_holds_the_backbone_only_if_it_was_trained_and_the_shared_one_never_changes(
    name, tiny_settings, digits
):
    learner = vitcl.Learner(**tiny_settings(name))
    shared = learner.method.backbone.network(torch.device("cpu"))
    before = [weight.clone() for weight in shared.parameters()]
    saved = learner.learn(lesson(digits, "01"), progress=False).method.state_dict()
    assert any("patch_embed" in key for key in saved) == (name in ("slca", "finetune-pretrained"))
    assert all(
        weight.equal(was) and weight.grad is None for weight, was in zip(shared.parameters(), before, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("l2p", {"chosen_prompts": 11}, "more than pool_size=10"),
        ("dualprompt", {"expert_blocks": 9}, "asks for 10 blocks, and the backbone has 2"),
        ("coda-prompt", {"prompt_blocks": 3}, "asks for 3 blocks"),
        ("layup", {"last_blocks": 3}, "more than the backbone's 2 blocks"),
        ("anacp", {"last_blocks": 3}, "more than the backbone's 2 blocks"),
        ("anacp", {"flip": False}, "has no effect with last_blocks=none"),
    ],
)
def test_what_the_backbone_cannot_hold_is_refused_at_once(name, settings, message, tiny_settings):
    with pytest.raises(vitcl.SettingsError, match=message):
        vitcl.Learner(**tiny_settings(name) | settings)
