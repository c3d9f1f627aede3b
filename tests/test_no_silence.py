"""Components do what their user asked or refuse, and so does what we rely on in PyTorch."""

import io
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from device import DEVICE, pretending
from helpers import first_stage, lesson, tiny_learner
from PIL import Image
from torch import nn

import vitcl
from vitcl.layers.lpa import LocalityPreservedAttention, positional_channels
from vitcl.retention.ewc import EWC
from vitcl.system.devices import DeviceSettings, Runtime
from vitcl.training.optimizers import build_optimizers


def test_a_subclass_of_lpa_is_heeded_on_cuda():
    class Uniform(LocalityPreservedAttention):
        def attention(self, x, grid=None):
            return super().attention(x, grid) * 0 + 1 / x.shape[1]

    layer, x = Uniform(16, 4), torch.randn(2, 9, 16)
    wanted = layer.proj(layer.v(x).mean(1, keepdim=True)).expand_as(x)
    with pretending("cuda"):
        found = layer.to(DEVICE)(x.to(DEVICE)).cpu()
    torch.testing.assert_close(found, wanted)


def with_term(term):
    class Extra(vitcl.FromScratch, name="extra"):
        def loss(self, task):
            def terms(batch):
                logits = self.network(batch.inputs)
                return {"classification": F.cross_entropy(logits, batch.targets), "extra": term(logits, batch.targets)}

            return terms

    return tiny_learner(Extra, batch_size=2)


def test_a_loss_term_with_no_gradient_is_an_error_that_names_it(digits):
    learner = with_term(lambda logits, _: logits.detach().square().mean())
    with pytest.raises(vitcl.TrainingError, match=r"'extra' .* has no gradient"):
        learner.learn(lesson(digits, "01"), progress=False)
    assert not learner.classes


def test_a_loss_term_may_be_empty_in_some_batches(digits):
    learner = with_term(lambda logits, targets: logits.square().mean() if targets.all() else torch.zeros(()))
    assert learner.learn(lesson(digits, "01"), progress=False).classes == ["0", "1"]


@pytest.mark.parametrize("fisher", [{"network.weight": torch.ones(2, 3)}, {"weight": torch.ones(3, 2)}, {}])
def test_ewc_refuses_fisher_information_of_other_parameters(fisher):
    with pytest.raises(ValueError, match="named and shaped like"):
        EWC().consolidate(nn.Linear(3, 2), fisher)


def test_ewc_takes_fisher_information_of_a_part_of_its_module_or_of_more():
    whole = {"weight": torch.ones(2, 3), "bias": torch.ones(2)}
    for fisher, total in (({"bias": whole["bias"]}, 2), (whole | {"head": torch.ones(5)}, 8)):
        (ewc := EWC()).consolidate(nn.Linear(3, 2), fisher)
        assert ewc.fisher.sum() == total


def test_predict_reads_open_files(digits):
    learner = tiny_learner("finetune").learn(lesson(digits, "01"), progress=False)
    Image.fromarray(digits.test.pictures[0]).save("good.jpg")
    wanted = learner.predict("good.jpg")[0].top
    with Path("good.jpg").open("rb") as file:
        assert learner.predict(file)[0].top == wanted
    with Path("good.jpg").open("rb") as file, Path("good.jpg").open("rb") as other:
        assert [one.top for one in learner.predict([file, io.BytesIO(other.read())])] == [wanted] * 2


def test_mps_is_used_only_when_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    chosen = [Runtime.choose(DeviceSettings(device=name, precision="fp32")).device.type for name in ("auto", "mps")]
    assert chosen == ["cpu", "mps"]


def test_sgd_starts_from_no_momentum_after_the_scaler_skips_its_first_step(digits, monkeypatch):
    learner = tiny_learner("finetune", optimizer="sgd", weight_decay=0)
    stage = first_stage(learner, lesson(digits, "01"))
    (optimizer,), weight = build_optimizers(learner.method, stage, scaled=True), stage.parameters()[0]
    scaler, before = torch.amp.GradScaler("cpu"), weight.detach().clone()
    monkeypatch.setattr(torch, "empty_like", lambda like, **_: torch.full_like(like, 7))
    for slope in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(slope * weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(weight.detach(), before - stage.schedule.lr)


@pytest.mark.slow
def test_the_compiler_keeps_lpas_correction_for_bf16():
    position, grid = LocalityPreservedAttention(48, 12).position.detach() * 1.2345, (14, 14)

    def attention(channels, dtype):
        queries, keys = channels(position, grid, dtype)
        return (queries.double() @ keys.double().T).softmax(-1)

    exact = attention(positional_channels, torch.float32)
    assert (attention(torch.compile(positional_channels), torch.bfloat16) - exact).abs().max() < 1e-3
