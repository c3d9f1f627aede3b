"""The captured step trains as the plain step does. On a CPU, traces stand in for CUDA graphs."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, count, islice
from random import random

import pytest
import torch
from helpers import (
    FEW,
    FROM_SCRATCH,
    RIVALS,
    TUNED,
    assert_same_run,
    first_stage,
    lesson,
    second_stage,
    tiny_learner,
    tiny_run,
)
from hypothesis import given
from hypothesis import strategies as st

import vitcl
from vitcl.book.traces import Traces
from vitcl.data.augmentation import epoch_order
from vitcl.methods.method import Method
from vitcl.models.convit import Block
from vitcl.system import graphs
from vitcl.system.graphs import compiling_blocks, recording_with
from vitcl.training import stretches
from vitcl.training.captured_step import CapturedStepper
from vitcl.training.loop import Trainer, in_training
from vitcl.training.step import Stepper

PAPER = {"scale": "paper", "depth": 2, "lr": 5e-4}
CASES = {
    **{name: (name, {}) for name in [*FROM_SCRATCH, *RIVALS, *TUNED, "fcl-vit"]},
    "icarl-paper": ("icarl", PAPER),
    "dytox+-authors": ("dytox+", PAPER | {"recipe": "authors", "attention": "gpsa"}),
    "micro-batches": ("icarl", PAPER | {"micro_batch_size": 4}),
    "sgd": ("wa", {"optimizer": "sgd", "lr": 0.01}),
}
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def recording(device):
    return recording_with(Traces()) if device == "cpu" else nullcontext()


def trained(model, stage, kind, steps=20):
    """The stepper, its losses and how far the weights moved. The weights are put back."""
    before, events = {name: value.clone() for name, value in model.state_dict().items()}, []
    stage = replace(stage, schedule=replace(stage.schedule, epochs=steps))
    with in_training(model, stage) as buffers, model.runtime.matmul_precision():
        start = [tensor.detach().clone() for tensor in (*stage.parameters(), *buffers)]
        stepper = (
            Stepper(model, stage, model.runtime) if kind is Stepper else kind(model, stage, model.runtime, buffers)
        )
        list(islice(Trainer(model, stage, model.runtime, (0, 1, 0), [events.append]).steps(stepper), steps))
        now = zip((*stage.parameters(), *buffers), start, strict=True)
        moved = torch.cat([(tensor.detach() - was).flatten() for tensor, was in now])
        with torch.no_grad():
            torch._foreach_copy_([*stage.parameters(), *buffers], start)
    assert all(map(torch.equal, before.values(), model.state_dict().values()))
    return stepper, [sum(e.losses.values()) for e in events if isinstance(e, vitcl.EpochDone)], moved


def assert_trains_alike(model, stage, share=2e-3, steps=20):
    _, losses, moved = trained(model, stage, Stepper, steps)
    stepper, found, found_moved = trained(model, stage, CapturedStepper, steps)
    assert found == pytest.approx(losses, rel=share) and (found_moved - moved).norm() < share * moved.norm()
    return stepper


@devices
@pytest.mark.parametrize("case", CASES)
def test_twenty_replayed_updates_give_the_plain_steps_weights(digits, tiny_settings, case, device):
    method, more = CASES[case]
    settings = tiny_settings(method) | {"precision": "fp32", "batch_size": 7 if more else 64, "device": device} | more
    model, stage = second_stage(digits, settings)
    for weight in stage.parameters():  # a distance from the teacher has no gradient at 0, so rounding would choose one
        weight.data.add_(0.01 * torch.randn_like(weight))
    with recording(device):
        stepper = assert_trains_alike(model, stage, share=2e-3 if device == "cpu" else 2e-2)
    assert stepper.obstacles == [] and stepper.descend.replay
    assert any(first_half.replay for _, first_half in stepper.recorded.values())
    assert len(stepper.recorded) <= 1 + (6 if "micro_batch_size" in more else 4)  # one is from before `room` was asked


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("method", [*FROM_SCRATCH, *RIVALS, *TUNED, "fcl-vit"])
def test_every_stage_of_a_whole_run_is_replayed_with_the_plain_runs_losses(tiny_settings, capsys, method, device):
    settings = tiny_settings(method) | FEW | {"precision": "fp32", "device": device, "epochs": 3, "report": False}
    with recording(device):
        replayed = vitcl.run(**settings, out="replayed", compile=device == "cpu" or "auto")
    assert "plain steps" not in capsys.readouterr().err
    plain = vitcl.run(**settings, out="plain", compile=False)
    assert replayed.history["loss"].tolist() == pytest.approx(plain.history["loss"].tolist(), rel=2e-2, abs=1e-3)


class Mine(vitcl.ICaRL, name="my-icarl"):
    """A user's method."""


@pytest.mark.parametrize(
    ("given", "capture", "compiled"),
    [
        ({}, True, False),
        ({"compile": False}, False, False),
        ({"compile": True}, True, True),
        ({"device": "cpu"}, False, False),
        ({"precision": "fp16"}, False, False),
        ({"method": Mine}, False, False),
        ({"method": Mine, "compile": True}, True, True),
        ({"attention": vitcl.LocalityPreservedAttention}, False, False),
        ({"penalty": "math:sqrt"}, False, False),
    ],
)
def test_graphs_are_the_default_on_cuda_for_vitcls_own_code_alone(monkeypatch, given, capture, compiled):
    monkeypatch.setattr("vitcl.system.devices._choose_device", torch.device)
    settings = {"method": vitcl.ICaRL, "device": "cuda", "precision": "bf16"} | given
    kind = settings.pop("method")
    Method.__init__(method := kind.__new__(kind), kind.schema().resolve(settings))  # without building a network
    assert (method.runtime.capture, method.runtime.compile) == (capture, compiled)


@pytest.mark.slow
@devices
def test_batch_norm_and_an_adapter_are_replayed_too(digits, tiny_settings, device):
    common = {"precision": "fp32", "device": device}
    resnet = vitcl.Learner("der", image_size=8, epochs=1, finetune_epochs=0, optimizer="sgd", lr=1e-3, **common)
    adapter = vitcl.Learner(**tiny_settings("ranpac") | common, adapter=True)
    for learner in (resnet.learn(lesson(digits, "01"), progress=False), adapter):
        with recording(device):
            stage = first_stage(learner, lesson(digits, "23"))
            assert assert_trains_alike(learner.method, stage, share=2e-2, steps=4).obstacles == []


@pytest.mark.parametrize("fault", ["labels", "random", "counter", "picking", "rate"])
def test_a_loss_that_a_recording_would_get_wrong_is_trained_plainly(digits, tiny_settings, capsys, monkeypatch, fault):
    model, stage = second_stage(digits, tiny_settings("finetune") | {"precision": "fp32", "optimizer": "adamw"})
    calls, update = count(1), Stepper._update
    changed = {
        "labels": lambda batch: replace(batch, targets=torch.eye(4)[batch.labels.tolist()]),
        "random": lambda batch: replace(batch, targets=batch.targets * 10 ** (20 * random())),
        "counter": lambda batch: replace(batch, targets=batch.targets * next(calls)),
        "picking": lambda batch: vitcl.Batch(
            *(x[batch.labels > 2] for x in (batch.inputs, batch.labels, batch.targets))
        ),
        "rate": lambda batch: batch,
    }[fault]
    if fault == "rate":
        monkeypatch.setattr(
            Stepper, "_update", lambda self, lr: update(self, lr.tolist() if torch.is_tensor(lr) else lr)
        )
    faulty = replace(stage, loss=lambda batch: stage.loss(changed(batch)))
    with recording_with(Traces()):
        stepper, _, moved = trained(model, faulty, CapturedStepper, steps=3)
    assert stepper.obstacles and "takes plain steps, because" in capsys.readouterr().err
    assert fault in ("random", "counter") or moved.equal(trained(model, faulty, Stepper, steps=3)[2])


def test_a_loss_that_changes_after_its_first_check_goes_on_plainly(digits, tiny_settings, capsys):
    (model, stage), steps = second_stage(digits, tiny_settings("finetune")), []

    def loss(batch):
        return {name: term * (5 if len(steps) > 2 else 1) for name, term in stage.loss(batch).items()}

    model.runtime = replace(model.runtime, own_code=True)
    with recording_with(Traces()):
        stepper = trained(model, replace(stage, loss=loss, after_step=lambda *_: steps.append(1)), CapturedStepper)[0]
    assert stepper.obstacles and "failed its check" in capsys.readouterr().err


def test_a_compiler_that_fails_leaves_the_plain_run(monkeypatch, capsys):
    monkeypatch.setattr(graphs, "_compiled", lambda function: 1 / 0)
    assert_same_run(tiny_run("asked", compile=True).folder, tiny_run("plain").folder)
    assert "division by zero" in capsys.readouterr().err


@pytest.fixture(scope="module")
def paper_stage(digits):
    return second_stage(digits, tiny_learner(scale="paper").settings)


@given(size=st.integers(1, 40), micro=st.sampled_from([None, 2, 5]), length=st.integers(1, 5), start=st.integers(0, 47))
def test_stretches_give_the_plain_batches_from_any_step_on(paper_stage, size, micro, length, start):
    model, stage = paper_stage
    runtime, order = replace(model.runtime, micro_batch=micro), epoch_order(len(stage.rows.labels), size, 3)[:7]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stretches, "_STRETCH_BYTES", length * size * 3 * 8 * 8 * 4)
        feeds = (
            kind(model, stage, runtime).feed(order, start % len(order), [3]) for kind in (Stepper, CapturedStepper)
        )
        for (part, batch), (other_part, other) in zip(*(chain(*feed) for feed in feeds), strict=True):
            torch.testing.assert_close((vars(part), vars(batch)), (vars(other_part), vars(other)))


def test_a_replayed_run_resumes_to_the_bit_in_the_middle_of_a_stretch():
    steps = count(1)

    def stop_now_and_then(event):
        if isinstance(event, vitcl.StepDone) and next(steps) in (3, 13):
            raise KeyboardInterrupt

    settings = PAPER | {"depth": 1, "compile": True, "batch_size": 8, "checkpoint_seconds": 0, "finetune_epochs": 0}
    with recording_with(Traces()):
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                tiny_run("stopped", **settings, callbacks=[stop_now_and_then])
        assert_same_run(tiny_run("stopped", **settings).folder, tiny_run("whole", **settings).folder, False)


@pytest.mark.slow
def test_the_real_compiler_gives_the_plain_runs_losses_and_compiles_no_more_for_more_tasks(capsys):
    def compiled(name, **more):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        history = tiny_run(name, **settings | more, compile=True).history
        return torch._dynamo.utils.counters["stats"]["unique_graphs"], history["loss"].tolist()

    settings = PAPER | {"method": "dytox+", "precision": "fp32", "batch_size": 10}
    (few, losses), (many, _) = compiled("two"), compiled("five", classes=10)
    assert few == many == 2 and "plain steps" not in capsys.readouterr().err
    assert losses == pytest.approx(tiny_run("plain", **settings).history["loss"].tolist(), rel=1e-3)


@pytest.mark.gpu
def test_a_replayed_step_never_waits_for_the_gpu(digits, tiny_settings):
    model, stage = second_stage(digits, tiny_settings("icarl") | PAPER | {"device": "cuda"})
    with in_training(model, stage) as buffers:
        stepper, order = CapturedStepper(model, stage, model.runtime, buffers), [torch.arange(16)] * 4
        feed = stepper.feed(order, 0, [0])
        for pieces in islice(feed, 3):
            stepper(pieces, 1e-3, [0])
        torch.cuda.set_sync_debug_mode("error")
        try:
            terms = stepper(next(feed), 1e-3, [0])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert stepper.obstacles == [] and sum(terms.values()).isfinite()


def test_a_block_whose_attention_is_watched_is_not_compiled(monkeypatch):
    compiled = []
    monkeypatch.setattr("vitcl.models.convit.call_compiled", lambda _, block, x, *scales: compiled.append(block) or x)
    block, tokens = Block(vitcl.LocalityPreservedAttention(36, 9), 36, 2, 0), torch.randn(2, 16, 36)
    with compiling_blocks():
        with vitcl.attention_maps(block) as maps:
            block(tokens)
        assert len(maps) == 1 and not compiled
        block(tokens)
    assert compiled == [block]
