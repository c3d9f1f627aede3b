"""A run that is stopped, however and whenever, ends as one that was left alone."""

import json
import os
import signal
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
    assert_same_run,
    pairs,
    started,
    stop_at,
    tiny_run,
    wait_until,
    write_classes,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vitcl
from vitcl.data import loading
from vitcl.system.devices import Runtime
from vitcl.system.signals import outlast_parent
from vitcl.training import checkpoints

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
NOISY = {"mixup": 0.5, "drop_path": 0.1, "randaugment": 5, "crop": "pad", "batch_size": 16, "finetune_epochs": 2}

KILLER = """
import json, os, random, signal, sys, time, traceback
import torch, torch._dynamo, sklearn.datasets, vitcl

run, kills = vitcl.run, {}
torch.set_num_threads(1)
random.seed(0)
run(out="warm-up", report=False, progress=False, classes=2, train_per_class=2, epochs=1, device="cpu")

def attempt(out, settings, patience):
    if not (child := os.fork()):
        os.environ["VITCL_CACHE"] = f"{out}-cache"
        try:
            run(out=out, report=False, progress=False, checkpoint_seconds=0.01, **settings)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if patience is not None:
        time.sleep(patience)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0

for name, settings in json.loads(sys.argv[1]).items():
    began = time.monotonic()
    attempt(f"{name}-whole", settings, None)
    longest, kills[name] = (time.monotonic() - began) / int(sys.argv[2]), 0
    while not attempt(f"{name}-killed", settings, random.uniform(0, longest)):
        kills[name] += 1
        longest *= 1.1 ** (4 / int(sys.argv[2]))
print(json.dumps(kills))
"""


@posix
@pytest.mark.slow
def test_every_method_killed_at_random_moments_ends_with_the_same_bits(tiny_settings):
    """Set VITCL_TEST_KILLS to a larger number for more kills, and pass -s to see how many there were."""
    runs = {name: tiny_settings(name) | FEW for name in EVERY_METHOD}
    for name, settings in runs.items():
        schema = vitcl.Learner(**tiny_settings(name)).settings
        settings |= {key: value for key, value in NOISY.items() if key in schema}
    runs["batch-norm"] = FEW | {
        "method": "der",
        "epochs": 1,
        "finetune_epochs": 1,
        "optimizer": "sgd",
        "batch_size": 12,
    }
    runs["adapter"] = runs["ranpac"] | {"adapter": True, "batch_size": 8}
    line = [sys.executable, "-c", KILLER, json.dumps(runs), os.environ.get("VITCL_TEST_KILLS", "2")]
    done = subprocess.run(line, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stderr
    print(kills := json.loads(done.stdout))
    assert min(kills.values()) >= 1
    for name in runs:
        assert_same_run(f"{name}-whole", f"{name}-killed")


@pytest.mark.parametrize("method", ["dytox+", "joint", "fcl-vit"])
@pytest.mark.slow
def test_a_stop_after_every_step_repeats_no_step(method, tiny_settings):
    def run(out, callback):
        vitcl.run(out=out, report=False, progress=False, callbacks=[callback], **settings)

    def stop(event):
        steps.append(event)
        if isinstance(event, vitcl.StepDone):
            signal.raise_signal(signal.SIGTERM)

    settings, whole, steps = tiny_settings(method) | FEW | {"batch_size": 16}, [], []
    settings |= {"finetune_epochs": 1, "memory": 20} if method == "dytox+" else {}
    run("whole", whole.append)
    for _ in range(sum(isinstance(event, vitcl.StepDone) for event in whole)):
        with pytest.raises(SystemExit, match="143"):
            run("stopped", stop)
    run("stopped", stop)

    assert_same_run("whole", "stopped")
    assert [(type(e), e.task, getattr(e, "epoch", 0)) for e in steps] == [
        (type(e), e.task, getattr(e, "epoch", 0)) for e in whole
    ]
    assert {path.name for path in Path("stopped").glob("[!.]*")} == {
        "history.csv",
        "model",
        "results.json",
        "samples.npz",
    }
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_finished_stage_survives_a_failure_in_the_next():
    with pytest.raises(KeyboardInterrupt):
        tiny_run("stopped", callbacks=[stop_at(2, "finetune")])
    events = []
    tiny_run("stopped", callbacks=[events.append], workers=0)
    tiny_run("whole")
    assert events[0].stage == "finetune"
    assert_same_run("whole", "stopped")


def test_a_crash_between_the_record_and_the_model_repeats_the_task(monkeypatch):
    save = vitcl.Learner.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            vitcl.Learner, "save", lambda self, *to, **how: save(self, *to, **how) if len(self.tasks) == 1 else 1 / 0
        )
        tiny_run("crashed")
    assert_same_run(tiny_run("crashed").folder, tiny_run("whole").folder)


def test_divergence_leaves_a_checkpoint_without_it():
    with pytest.raises(vitcl.TrainingError, match="task 2"):
        tiny_run(later_lr_factor=1e30, checkpoint_seconds=0, batch_size=8)
    saved = checkpoints._read(Path("run/checkpoint.safetensors"), task=1)[1]
    assert saved and all(tensor.isfinite().all() for name, tensor in saved.items() if name.startswith("stage"))


DAMAGE = {
    "cut short": lambda raw: raw[:-9],
    "middle zeroed": lambda raw: raw[: len(raw) // 2] + bytes(256) + raw[len(raw) // 2 + 256 :],
    "all 0xFF": lambda raw: b"\xff" * len(raw),
    "another position": lambda raw: raw.replace(rb"\"stage\":1", rb"\"stage\":2"),
    "another task": lambda raw: raw.replace(rb"\"task\":1", rb"\"task\":0"),
    "another format": lambda raw: raw.replace(rb"\"format\":3", rb"\"format\":1"),
}


def test_a_damaged_checkpoint_is_named_and_costs_one_task(capsys):
    with pytest.raises(KeyboardInterrupt):
        tiny_run(callbacks=[stop_at(2, "finetune")])
    file = Path("run/checkpoint.safetensors")
    sound = file.read_bytes()
    assert checkpoints.Checkpoint(file, 1).position.stage == 1 and "damaged" not in capsys.readouterr().err
    for name, damage in DAMAGE.items():
        file.write_bytes(damage(sound))
        assert checkpoints.Checkpoint(file, 1).position == checkpoints.Position(), name
        assert "damaged" in capsys.readouterr().err, name

    file.write_bytes(DAMAGE["middle zeroed"](sound))
    assert_same_run(tiny_run().folder, tiny_run("whole").folder)
    assert capsys.readouterr().err.count("is damaged. The run goes back to the end of task 1") == 1


def test_checkpoints_come_by_the_clock_and_more_rarely_on_a_slow_disk(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    monkeypatch.setattr(checkpoints, "write", lambda *_: clock.append(clock.pop() + 2))
    checkpoint, moments = checkpoints.Checkpoint(Path("file"), 0), []
    while clock[0] < 500:
        clock[0] += 1
        if checkpoint.due:
            moments.append(clock[0])
            checkpoint.note(0, [], checkpoints.Position())
            checkpoint.write()
    assert moments == [30, 232, 434]


def test_tensorboard_shows_a_resumed_run_once():
    def stop_in_the_second_epoch(event):
        if isinstance(event, vitcl.EpochDone) and (event.task, event.epoch) == (2, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tiny_run(tensorboard=True, callbacks=[stop_in_the_second_epoch])
    result = tiny_run(tensorboard=True)
    losses = EventAccumulator("run/tensorboard/training").Reload().Scalars("loss/total")
    assert [point.value for point in losses] == pytest.approx(result.history["loss"].tolist(), rel=1e-4)
    accuracy = EventAccumulator("run/tensorboard/accuracy").Reload().Scalars("accuracy/class-IL")
    assert {point.step: point.value for point in accuracy} == pytest.approx(
        dict(zip((2, 4), result.class_il.curve, strict=True))
    )


STREAMED = """
from vitcl.data.loading import ImageRows
from vitcl.cli.app import main

ImageRows.__init__.__defaults__ = (0,)  # nothing fits, so everything streams through workers
main()
"""


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
@pytest.mark.slow
def test_a_signal_leaves_no_worker_and_saves_if_it_can(name, status, cli):
    """The first two go to the whole group, as from a terminal or from Slurm."""
    Path("streamed.py").write_text(STREAMED)
    write_classes("birds", "abcd", count=40)
    settings = pairs(TINY_RUN | {"data": "birds", "train_per_class": 32, "epochs": 9999, "batch_size": 2, "workers": 1})
    with started("streamed", "run", *settings, "--out", "run") as process:
        wait_until(lambda: Path("run/history.csv").exists() and "train" in Path("run/history.csv").read_text())
        assert "Another process" in cli("run", *settings, "--out", "run").stderr
        workers = wait_until(process.children)
        (os.kill if name == "SIGKILL" else os.killpg)(process.pid, getattr(signal, name))
        assert process.wait(60) == status
        assert_gone(workers)
    log = Path("log.txt").read_text()
    if name != "SIGKILL":
        assert Path("run/checkpoint.safetensors").exists() and "carries on" in log and "Traceback" not in log


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.slow
def test_a_signal_during_the_report_leaves_no_kernel(name):
    tiny_run()
    with started("vitcl", "run", *pairs(TINY_RUN), "--out", "run") as process:
        kernels = wait_until(lambda: [child for child in process.children() if "ipykernel" in str(child.cmdline())])
        wait_until(lambda: Path("run/figures").exists())
        process.send_signal(getattr(signal, name))
        assert process.wait(60) != 0
        assert_gone(kernels)
    assert not Path("run/report.html").exists() and "Traceback" not in Path("log.txt").read_text()


@posix
def test_a_worker_survives_a_signal_that_arrives_before_it_is_ready(monkeypatch):
    def signalled_first(worker):
        os.kill(os.getpid(), signal.SIGTERM)
        outlast_parent(worker)

    monkeypatch.setattr(loading, "outlast_parent", signalled_first)
    files = sorted(write_classes("birds", "ab").rglob("*.png"))
    batches = loading.stream(
        files, vitcl.Preprocessing(8, 8), loading.in_order(8, 4), Runtime(torch.device("cpu"), workers=1)
    )
    assert [len(batch) for batch in batches] == [4, 4]
