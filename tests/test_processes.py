"""Several processes, and gradient accumulation, against one process on whole batches."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    EVERY_METHOD,
    FEW,
    TINY_RUN,
    assert_gone,
    assert_identical,
    assert_same_run,
    pairs,
    started,
    state,
    tiny_run,
    wait_until,
)
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import vitcl
from vitcl.system.processes import Group, parts_of

TORCHRUN = [
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--standalone",
    "--local-addr=127.0.0.1",
]

# Each process records the gradients of every step, the model that it ends with, and the events that it gets.
RECORDER = """
import json, os, signal, sys, torch, vitcl
from safetensors.torch import save_file
from torch.optim.optimizer import register_optimizer_step_pre_hook
from vitcl.runs import experiment

def gradients(optimizer, *_):
    found = [p.grad.flatten() for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    kept[f"step/{len(kept):03}"] = torch.cat(found)

def measure(method, *arguments, measure=experiment.measure):
    model.update({f"model/{name}": tensor.clone().contiguous() for name, tensor in method.state_dict().items()})
    return measure(method, *arguments)

register_optimizer_step_pre_hook(gradients)
experiment.measure, rank, side = measure, os.environ.get("RANK", "0"), sys.argv[1]
os.environ["VITCL_CACHE"] = f"{side}-cache"
os.makedirs(f"{side}{rank}")
os.chdir(f"{side}{rank}")  # the processes share no folder
for name, settings in json.loads(sys.argv[2]).items():
    kept, model, events = {}, {}, []
    result = vitcl.run(out=name, report=False, progress=False, callbacks=[events.append], **settings)
    save_file(kept | model, f"{name}.safetensors", {"result": repr(result), "events": str(len(events))})

def stop(event):  # only the first process gets the signal, and both must stop
    if isinstance(event, vitcl.StepDone) and (event.task, event.epoch) == (2, 2):
        signal.raise_signal(signal.SIGTERM)

settings = json.loads(sys.argv[2])["dytox"] | {"drop_path": 0.3, "report": False, "progress": False}
vitcl.run(out="whole", **settings)
try:
    vitcl.run(out="stopped", callbacks=[stop], **settings)
    raise AssertionError("it did not stop")
except SystemExit:
    vitcl.run(out="stopped", **settings)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, tiny_settings):
    """The folders one0, two0 and two1, with a run of each method by one process and by two."""
    folder, few = tmp_path_factory.mktemp("processes"), FEW | {"train_per_class": 13, "test_per_class": 33}
    runs = {name: tiny_settings(name) | few | {"precision": "fp32"} for name in EVERY_METHOD}
    for name, settings in runs.items():
        noisy = {
            "crop": "resized",
            "flip": True,
            "randaugment": 9,
            "mixup": 0.8,
            "batch_size": 13,
            "optimizer": "adamw",
        }
        noisy |= {"lr": 1e-4, "loss": "sigmoid", "distill_rows": "old", "memory": 8, "replays": 1, "dropout": 0}
        used = vitcl.Learner(**tiny_settings(name)).settings
        settings |= {key: value for key, value in noisy.items() if key in used}
    runs["single-rows"] = runs["icarl"] | {"batch_size": 1, "train_per_class": 3, "epochs": 1, "finetune_epochs": 1}
    runs["batch-norm"] = few | {"method": "podnet", "epochs": 1, "finetune_epochs": 1}
    runs["accumulating"] = runs["dytox+"] | {"loss": "softmax"}
    (folder / "recorder.py").write_text(RECORDER)
    for side, launcher in {"one": [], "two": ["-m", *TORCHRUN]}.items():
        line = [sys.executable, *launcher, "recorder.py", side, json.dumps(runs)]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        runs["accumulating"] |= {"micro_batch_size": 3}
    return folder


@pytest.mark.xdist_group("processes")
@pytest.mark.parametrize("name", [*EVERY_METHOD, "single-rows", "accumulating"])
@pytest.mark.slow
def test_two_processes_take_one_processs_steps_and_agree_with_each_other(recorded, name):
    one, first, second = (load_file(recorded / side / f"{name}.safetensors") for side in ("one0", "two0", "two1"))
    assert_identical(first, second)
    assert one.keys() == first.keys()
    for key, expected in one.items():
        if not expected.is_floating_point():
            assert expected.equal(first[key]), key  # the exemplars among them
        elif key.startswith("step") or key.endswith(("fisher", "triangle", "sums")):
            assert (expected - first[key]).norm() <= 2e-3 * expected.norm(), key

    alone, together = (vitcl.Result.load(recorded / side / name) for side in ("one0", "two0"))
    assert together.environment["processes"] == 2
    assert list(map(sum, together.confusion)) == [33] * 4
    # Two processes add in another order, and a barely trained model has logits so close that rounding decides.
    moved = (torch.tensor(together.confusion) - torch.tensor(alone.confusion)).clamp(min=0).sum()
    assert moved <= 2
    assert together.history["loss"].tolist() == pytest.approx(alone.history["loss"].tolist(), rel=1e-3)
    assert not (recorded / "two1" / name).exists()
    assert b'"events":"0"' in (recorded / "two1" / f"{name}.safetensors").read_bytes()


@pytest.mark.xdist_group("processes")
@pytest.mark.slow
def test_processes_end_with_the_same_batch_norm_statistics(recorded):
    assert_identical(*(load_file(recorded / side / "batch-norm.safetensors") for side in ("two0", "two1")))


@pytest.mark.xdist_group("processes")
@pytest.mark.slow
def test_two_processes_resume_exactly(recorded):
    assert_same_run(recorded / "two0/whole", recorded / "two0/stopped", exact_history=False)  # losses add up in parts


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_torchrun_renders_one_report():
    with started(*TORCHRUN, "-m", "vitcl", "run", *pairs(TINY_RUN), "--out=run") as process:
        assert process.wait(300) == 0, Path("log.txt").read_text()
    log = Path("log.txt").read_text()
    assert log.count("on 2 × cpu") == log.count("Report: ") == log.count("Task 2 of 2") == 1
    assert "<img" in Path("run/report.html").read_text("utf-8")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_the_processes_save_and_stop_when_torchrun_is_killed():
    with started(*TORCHRUN, "-m", "vitcl", "run", *pairs(TINY_RUN | {"epochs": 99999}), "--out=run") as process:
        wait_until(lambda: Path("run/history.csv").exists() and "train" in Path("run/history.csv").read_text())
        ranks = process.children()
        process.kill()
        assert_gone(ranks)
    assert len(ranks) == 2 and Path("run/checkpoint.safetensors").exists()


@given(st.integers(1, 300), st.integers(1, 9), st.none() | st.integers(2, 70))
def test_parts_cover_a_batch_once_within_the_limit_and_keep_mixups_pairs(total, processes, limit):
    by_rank = [parts_of(total, Group(rank, processes), limit) for rank in range(processes)]
    parts = [part for own in by_rank for part in own]
    assert len(set(map(len, by_rank))) == 1 and sum(part.weight for part in parts) == pytest.approx(1)
    assert sorted(row for part in parts if part.weight for row in part.positions.tolist()) == list(range(total))
    for part in parts:
        assert 0 < len(part.positions) <= (limit or total) and part.positions.flip(0).equal(total - 1 - part.positions)


def test_no_pass_exceeds_the_micro_batch_and_the_model_is_the_same():
    sizes, settings = [], {"precision": "fp32", "optimizer": "adamw", "lr": 1e-4, "crop": "pad", "mixup": 1}

    def record(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            sizes.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        tiny_run("parts", micro_batch_size=6, **settings)
    tiny_run("whole", **settings)
    assert max(sizes) == 6
    torch.testing.assert_close(*(state(vitcl.Learner.load(f"{out}/model")) for out in ("parts", "whole")))


REPLAYING = """
import json, sys, vitcl
from vitcl.book.traces import Traces
from vitcl.system.graphs import recording_with

with recording_with(Traces()):
    vitcl.run(out="two", report=False, progress=False, compile=True, **json.loads(sys.argv[1]))
"""


@pytest.mark.slow
def test_two_processes_that_replay_their_updates_have_one_plain_processs_losses():
    settings = TINY_RUN | {"scale": "paper", "precision": "fp32", "batch_size": 13, "drop_path": 0, "lr": 1e-4}
    Path("replaying.py").write_text(REPLAYING)
    line = [sys.executable, "-m", *TORCHRUN, "replaying.py", json.dumps(settings | {"micro_batch_size": 4})]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "plain steps" not in done.stderr, done.stderr
    wanted = tiny_run(**settings).history["loss"].tolist()
    assert vitcl.Result.load("two").history["loss"].tolist() == pytest.approx(wanted, rel=1e-3)
