"""The convolutional networks, and the rivals' losses against their equations."""

import math

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import FEW, first_stage, lesson

import vitcl
from vitcl.models.resnet import ResNet
from vitcl.runs.setup import resolve_run


def test_resnet18_is_timms():
    theirs, ours = (
        timm.create_model("resnet18", num_classes=0, zero_init_last=False).eval(),
        ResNet("resnet18", 96).eval(),
    )
    for buffer in theirs.buffers():
        buffer.copy_(0.5 + torch.rand(buffer.shape))
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.randn(2, 3, 96, 96)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("backbone", "attends"), [("resnet18", False), ("test_convnext", False), ("test_vit", True)])
@pytest.mark.slow
def test_any_backbone_runs_and_reports_attention_only_if_it_has_any(backbone, attends):
    short = {"epochs": 1, "finetune_epochs": 1, "image_size": 32 if "test" in backbone else 8}
    result = vitcl.run(backbone=backbone, report=backbone == "resnet18", **FEW | short)
    assert (result.nonlocality is not None) == bool(result.rollouts) == attends
    if backbone == "resnet18":
        page = (result.folder / "report.html").read_text("utf-8")
        assert "icarl with resnet18" in page and "Attention" not in page and "Memory" in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "wa", "attention": "lpa"}, "no effect with backbone=resnet32"),
        ({"method": "dytox", "backbone": "resnet32"}, "should be 'convit'"),
        ({"method": "icarl", "backbone": "facebook/dinov2-small"}, "trains from scratch"),
        ({"method": "icarl", "backbone": "resnet18.a1_in1k"}, "trains from scratch"),
        ({"method": "icarl", "backbone": "vgg11", "image_size": 8}, "does not work at image_size=8"),
        ({"method": "replay", "lr_drop_factor": 0.5}, "no effect with lr_drops=none"),
    ],
)
def test_settings_that_do_not_fit_the_network_are_refused(settings, message):
    with pytest.raises(vitcl.SettingsError, match=message):
        vitcl.Learner(**settings)


@pytest.mark.parametrize(
    ("method", "backbone", "epochs", "batch", "rates", "quota"),
    [
        ("icarl", "resnet32", 70, 128, {48.9: 2, 49.1: 0.4, 63.1: 0.08}, 40),
        ("wa", "resnet32", 250, 32, {99: 0.1, 101: 0.01, 151: 1e-3, 201: 1e-4}, 40),
        ("ucir", "resnet32", 160, 128, {79: 0.1, 81: 0.01, 121: 1e-3}, 20),
        ("podnet", "resnet32", 160, 128, {0: 0.1, 80: 0.05}, 20),
        ("der", "resnet18", 170, 128, {5: 0.05, 109: 0.1, 111: 0.01, 131: 1e-3}, 40),
    ],
)
def test_the_papers_schedules_and_memories(method, backbone, epochs, batch, rates, quota):
    given = {"method": method, "scale": "paper", "data": "cifar100"} | (
        {"backbone": backbone} if method == "icarl" else {}
    )
    settings = resolve_run(given).settings
    schedule = settings.schedule(task=1)
    assert (settings.backbone, schedule.optimizer, schedule.epochs, schedule.batch_size) == (
        backbone,
        "sgd",
        epochs,
        batch,
    )
    assert {epoch: schedule.lr_at(epoch) for epoch in rates} == pytest.approx(rates)
    assert (settings.quota(50), settings.crop, settings.mixup, settings.randaugment) == (quota, "pad", 0, 0)


def second_task(digits, method, **settings):
    """The method as it enters a task of two classes after three, its teacher, a batch, and the loss on it."""
    learner = vitcl.Learner(method, image_size=8, epochs=1, device="cpu", **settings).learn(lesson(digits, "012", 4))
    stage, model = first_stage(learner, lesson(digits, "34", 4)), learner.method
    teacher = vitcl.frozen_copy(model)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    batch = stage.prepare(next(stage.rows.batches([torch.arange(len(stage.rows.labels))])), stage.rows.labels)
    return model, teacher, batch, sum(stage.loss(batch).values()).item()


def kl(teacher, student):
    return F.kl_div((student / 2).log_softmax(1), (teacher / 2).softmax(1), reduction="batchmean")


def test_lwfs_loss(digits):
    model, teacher, batch, found = second_task(digits, "lwf")
    now, then = model.network(batch.inputs), teacher.network(batch.inputs)
    assert found == pytest.approx((F.cross_entropy(now[:, 3:], batch.labels - 3) + kl(then[:, :3], now[:, :3])).item())


def test_was_loss(digits):
    model, teacher, batch, found = second_task(digits, "wa")
    now, then = model.network(batch.inputs), teacher.network(batch.inputs)
    assert found == pytest.approx((0.4 * F.cross_entropy(now, batch.labels) + 0.6 * kl(then[:, :3], now[:, :3])).item())


def test_icarls_own_loss(digits):
    model, teacher, batch, found = second_task(digits, "icarl", backbone="resnet32", scale="paper", lr=0.01)
    targets = F.one_hot(batch.labels, 5).float()
    targets[:, :3] = teacher.network(batch.inputs)[:, :3].sigmoid()
    hundred = F.pad(model.network(batch.inputs), (0, 95), value=-100), F.pad(targets, (0, 95))
    assert found == pytest.approx(F.binary_cross_entropy_with_logits(*hundred).item(), rel=1e-5)


def test_ucirs_loss_image_by_image(digits):
    model, teacher, batch, found = second_task(digits, "ucir")
    vectors, each, margins = torch.cat(list(model.head.tasks.parameters())), [], []
    for f, then, y in zip(model.backbone(batch.inputs), teacher.backbone(batch.inputs), batch.labels, strict=True):
        s = F.cosine_similarity(f, vectors)
        each.append(
            -(model.head.scale[0] * s).log_softmax(0)[y] + 5 * math.sqrt(3 / 2) * (1 - F.cosine_similarity(f, then, 0))
        )
        margins += [max(0, 0.5 - s[y].item() + s[k].item()) for k in (3, 4) if y < 3]
    assert found == pytest.approx(torch.stack(each).mean().item() + sum(margins) / len(margins), rel=1e-4)


@pytest.mark.parametrize("margin", [0, 0.6])
def test_podnets_loss_image_by_image(digits, margin):
    def pod(h):
        return F.normalize(torch.cat([(h**2).sum(1).flatten(), (h**2).sum(2).flatten()]), dim=0)

    model, teacher, batch, found = second_task(digits, "podnet", proxies=3, margin=margin)
    proxies, eta, each = torch.cat(list(model.head.tasks.parameters())).split(3), model.head.scale[0], []
    for image, y in zip(batch.inputs.split(1), batch.labels, strict=True):
        (f, maps), (then, old_maps) = model.backbone.with_maps(image), teacher.backbone.with_maps(image)
        s = torch.stack([(c := F.cosine_similarity(f, own)).softmax(0) @ c for own in proxies])
        true, others = (eta * (s[y] - margin)).exp(), (eta * s[torch.arange(5) != y]).exp().sum()
        fit = -(true / (true + others)).log()
        spatial = sum((pod(a[0]) - pod(b[0])).norm() for a, b in zip(maps, old_maps, strict=True)) / 3
        each.append(fit + math.sqrt(5 / 2) * (3 * spatial + 1 - F.cosine_similarity(f, then)[0]))
    assert found == pytest.approx(torch.stack(each).mean().item(), rel=1e-4)


@pytest.mark.parametrize("margin", [0, 0.6])
def test_podnets_scale_stays_positive_under_the_papers_recipe(digits, margin):
    """A negative scale turns the margin into a bonus, and the loss vanishes at chance accuracy."""
    learner = vitcl.Learner("podnet", scale="paper", image_size=8, epochs=2, batch_size=10, margin=margin)
    learner.learn(digits.train.first(10), progress=False)
    assert learner.method.head.scale[0] > 0.5


@pytest.mark.parametrize("method", ["replay", "wa", "ucir", "podnet", "der"])
@pytest.mark.slow
def test_every_rival_with_a_memory_keeps_the_digits(method):
    """With half of the default epochs, to be quick."""
    assert vitcl.run(method=method, epochs=5, report=False).class_il.last >= 80
