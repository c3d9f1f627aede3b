"""The GPU path: on a GPU if there is one, and as far as can be without."""

from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch
from helpers import FEW, FROM_SCRATCH, RIVALS, ROOT, lesson, second_stage, stop_at, tiny_learner, tiny_run

import vitcl
from vitcl.methods.method import next_task
from vitcl.models.ridge import RandomRidge, RidgeSettings
from vitcl.system.devices import Runtime, to_device
from vitcl.training.loop import in_training
from vitcl.training.step import Stepper

gpu = pytest.mark.gpu
TRAINED = [*FROM_SCRATCH, "fcl-vit"]


def step(stepper):
    return stepper(next(stepper.feed([torch.arange(0, len(stepper.stage.rows.labels), 3)], 0, [0])), 1e-3, [0])


@pytest.mark.parametrize(
    ("method", "scale"), [("icarl", "small"), ("dytox+", "small"), *((name, "paper") for name in FROM_SCRATCH + RIVALS)]
)
def test_a_step_never_reads_a_value_from_the_device(digits, method, scale):
    """The meta device has no values, and refuses tensors that were left on the CPU."""
    learner = tiny_learner(method, scale=scale, backbone="convit").learn(lesson(digits, "01"))
    model, task = learner.method, next_task(learner.tasks, lesson(digits, "23"))
    learner._model.grow(["2", "3"])
    model.runtime = Runtime(torch.device("meta"), micro_batch=10)
    for child in set(model.children()) - {getattr(model, "memory", None)}:
        child.to("meta")
    stepper = Stepper(model, model.main_stage(task) if method in RIVALS else next(model.learn(task)), model.runtime)
    assert all(term.is_meta for term in step(stepper).values())
    assert sum(len(optimizer.state) for optimizer in stepper.optimizers) == len(stepper.stage.parameters())


def test_fcl_vits_step_never_reads_a_value_from_the_device(digits, tiny_settings):
    method, stage = second_stage(digits, tiny_settings("fcl-vit"))
    batch = stage.prepare(next(stage.rows.batches([torch.arange(5)])).to("meta"), stage.rows.labels[:5])
    stage = method.to("meta")._stage(next_task([["0", "1"]], lesson(digits, "23")), stage.rows)
    sum((terms := stage.loss(batch)).values()).backward()
    assert list(terms) == ["classification", "ewc"] and method.heads[-1].weight.grad.is_meta


def test_running_out_of_memory_says_what_to_lower_and_the_run_carries_on():
    def limited(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and len(inputs[0]) > 32:
            torch.empty(2**60, dtype=torch.uint8)

    with torch.nn.modules.module.register_module_forward_pre_hook(limited):
        with pytest.raises(vitcl.TrainingError, match="Lower micro_batch_size, as in micro_batch_size=32"):
            tiny_run()
        assert len(tiny_run(micro_batch_size=32).tasks) == 2


def test_tf32_is_for_cuda_and_for_training_only():
    for precision, inside in {"bf16": "high", "tf32": "high", "fp32": "highest"}.items():
        with Runtime(torch.device("cuda"), precision).matmul_precision():
            assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == (inside, inside == "high")
            with Runtime(torch.device("cuda"), precision).in_float32():
                assert torch.get_float32_matmul_precision() == "highest" and not torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
    with pytest.raises(vitcl.SettingsError, match="needs a CUDA device"):
        tiny_learner(precision="tf32")


@gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16", "tf32"])
@pytest.mark.parametrize("compile", [False, "auto", True])
def test_the_digits_on_a_gpu(precision, compile):
    result = vitcl.run(device="cuda", precision=precision, compile=compile, classes=4, report=False)
    assert result.class_il.last >= 90 and result.environment["device"].startswith("cuda")


@gpu
@pytest.mark.parametrize("method", TRAINED)
def test_a_run_moves_between_a_gpu_and_the_cpu(method, tiny_settings, digits):
    settings = tiny_settings(method) | FEW | {"out": "run", "report": False, "checkpoint_seconds": 0}
    for device, task in (("cuda", 1), ("cpu", 2)):
        with pytest.raises(KeyboardInterrupt):
            vitcl.run(**settings | {"device": device}, callbacks=[stop_at(task)])
    vitcl.run(**settings | {"device": "cuda"})
    on_gpu, on_cpu = (
        [found.score for found in vitcl.Learner.load("run/model", device=device).predict(digits.test.pictures[:9])]
        for device in ("cuda", "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.02)


@gpu
@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_a_step_on_a_gpu_never_waits_for_it(digits, tiny_settings, method):
    model, stage = second_stage(digits, tiny_settings(method) | {"device": "cuda", "scale": "paper"})
    with in_training(model, stage):
        step(stepper := Stepper(model, stage, model.runtime))
        torch.cuda.set_sync_debug_mode("error")
        try:
            terms = step(stepper)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(terms.values()).isfinite()


@pytest.mark.parametrize(("name", "non_blocking"), [("cuda:1", True), ("mps", False), ("cpu", False)])
def test_a_copy_is_non_blocking_only_to_cuda(name, non_blocking):
    tensor = Mock()
    to_device(tensor, torch.device(name))
    tensor.to.assert_called_once_with(torch.device(name), non_blocking=non_blocking)


def test_no_copy_is_non_blocking_whatever_the_device():
    assert [path.name for path in ROOT.glob("vitcl/**/*.py") if "non_blocking=True" in path.read_text("utf-8")] == []


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_tokens_that_fit_stay_on_the_device_and_are_the_cached_ones(digits, tiny_settings, monkeypatch, device):
    method = vitcl.Learner(**tiny_settings("fcl-vit") | {"device": device}).method
    rows, order = method.cached_features(lesson(digits, "01")), torch.randperm(24).split(7)
    wanted, reads, get = list(rows.batches(order)), [], rows._shelf.get
    monkeypatch.setattr(rows._shelf, "get", lambda keys: reads.append(keys) or get(keys))
    for spare, expected in ((torch.cat(wanted).half().nbytes - 1, 4), (torch.cat(wanted).half().nbytes, 0)):
        monkeypatch.setattr(Runtime, "spare_bytes", lambda self, spare=spare: spare)
        rows.keep_on_device()
        reads.clear()
        assert all(map(torch.equal, rows.batches(order), wanted)) and len(reads) == expected


def test_larger_batches_give_the_same_features_and_fisher_information(digits, tiny_settings, monkeypatch):
    def learned(cache):
        monkeypatch.setenv("VITCL_CACHE", cache)
        learner, sizes = vitcl.Learner(**tiny_settings("fcl-vit"), precision="fp32"), []
        learner.method.model.network.patch_embed.register_forward_hook(lambda _, x, y: sizes.append(len(y)))
        return learner.learn(lesson(digits, "012", 100), progress=False).method.ewc.fisher, max(sizes)

    wanted, small = learned("first")
    monkeypatch.setattr(Runtime, "spare_bytes", lambda self: 2**34)
    found, large = learned("second")
    assert (small, large) == (32, 256) and (found - wanted).norm() < 1e-2 * wanted.norm()


@gpu
@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize("rule", ["evidence", "holdout"])
def test_the_ridge_on_a_gpu_is_the_ridge_on_the_cpu(rows, rule):
    here = RandomRidge(12, RidgeSettings.resolve({"random_features": 64, "ridge": rule}))
    there, labels = deepcopy(here).cuda(), torch.arange(rows) % 4
    features = torch.randn(4, 12)[labels] + torch.randn(rows, 12)
    for ridge in (here, there):
        ridge.refit(features, labels, 4, torch.ones(rows, dtype=torch.bool))
    torch.testing.assert_close(there.outputs(features).cpu(), here.outputs(features), atol=1e-3, rtol=0)
