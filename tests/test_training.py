import io
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import torch
from helpers import (
    FROM_SCRATCH,
    TINY_RUN,
    assert_identical,
    first_stage,
    lesson,
    numbers,
    state,
    tiny_learner,
    tiny_run,
    write_classes,
)
from torch import nn

import vitcl
from vitcl.data.loading import stream
from vitcl.runs.setup import resolve_run
from vitcl.system.devices import Runtime
from vitcl.training.logs import History
from vitcl.training.loop import Trainer
from vitcl.training.optimizers import Muon, build_optimizers
from vitcl.training.progress import Progress


def test_seven_images_with_a_large_batch_and_mixup_take_real_steps(digits):
    learner, events = tiny_learner(batch_size=128, mixup=0.8, repeats=3, epochs=1, weight_decay=0), []
    before = state(learner)
    learner.learn(lesson(digits, "0", 4) + lesson(digits, "1", 3), callbacks=[events.append])
    assert (events[-1].steps, events[0].work) == (1, 7) and events[-1].lr > 0
    assert not [name for name, old in before.items() if "backbone" in name and torch.equal(old, state(learner)[name])]


def test_one_class_a_task_is_refused_first_and_learned_later():
    with pytest.raises(vitcl.DataError, match="two classes or more"):
        tiny_run(split="B1-1")
    history = tiny_run(method="finetune", split="B2-1", label_smoothing=0).history
    assert history["task"].max() == 3 and (history["loss"] > 0.01).all()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize(
    ("method", "settings", "frozen"),
    [
        ("icarl", {"head": "per-task"}, ("head.tasks.0.",)),
        ("dytox", {}, ("head.tasks.0.", "backbone.tokens.0")),
        ("dytox+", {"attention": "gpsa"}, ("head.tasks.0.", "backbone.tokens.0")),
    ],
)
def test_each_stage_moves_what_it_should_and_leaves_the_rest_bit_identical(digits, method, settings, frozen, optimizer):
    learner = tiny_learner(method, weight_decay=0.5, optimizer=optimizer, **settings).learn(lesson(digits, "01"))
    start, ends = state(learner), {}

    def record(event):
        ends[event.stage] = {name: tensor.clone() for name, tensor in learner.method.named_parameters()}

    learner.learn(lesson(digits, "23"), callbacks=[record])
    trained, tuned = ends["train"], ends["finetune"]
    old = [name for name in trained if name in start]
    assert [name for name in old if trained[name].equal(start[name])] == [
        name for name in old if name.startswith(frozen)
    ]
    tunable = ("head.", "backbone.tokens.", *(["backbone.class_block."] if "dytox" in method else []))
    assert [name for name in tuned if not tuned[name].equal(trained[name])] == [
        n for n in tuned if n.startswith(tunable)
    ]


def test_a_frozen_batch_norm_keeps_its_statistics(digits):
    stage = first_stage(tiny_learner("finetune"), lesson(digits, "01"))
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(192, 2))
    stage = replace(stage, loss=lambda batch: {"loss": model(batch.inputs).square().mean()}, trains=[model[2]])
    Trainer(model, stage, Runtime(torch.device("cpu")), (0, 0, 0)).fit()
    assert_identical(model[0].state_dict(), nn.BatchNorm2d(3).state_dict())
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_dytox_has_a_divergence_term_from_the_second_task_and_not_while_finetuning():
    history = tiny_run(method="dytox+", distill_finetune=True).history.set_index(["task", "stage"])
    present = history[["distillation", "divergence"]].notna().groupby(level=[0, 1], sort=False).all()
    assert present.to_numpy().tolist() == [[False, False], [True, True], [True, False]]


def test_joint_starts_again_from_scratch_on_everything(digits):
    both = lesson(digits, "0123")
    learners = [tiny_learner("joint").learn(lesson(digits, "01", count)).learn(both) for count in (3, 12)]
    assert_identical(*map(state, learners))


def test_divergence_stops_the_run_and_keeps_the_last_good_model(tmp_path):
    with pytest.raises(vitcl.TrainingError, match=r"task 2, stage 'train', epoch \d"):
        tiny_run(later_lr_factor=1e30)
    kept = vitcl.Learner.load(tmp_path / "run/model")
    assert kept.tasks == [["0", "1"]] and all(tensor.isfinite().all() for tensor in state(kept).values())


def test_the_same_seed_repeats_a_run_exactly_and_leaves_the_callers_randomness_alone():
    noisy = {"randaugment": 9, "mixup": 0.8, "drop_path": 0.2, "crop": "resized"}
    before = torch.get_rng_state()
    first = tiny_run("a", **noisy)
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(5)
    again, other = tiny_run("b", **noisy), tiny_run("c", seed=1, **noisy)
    assert numbers(first) == numbers(again) != numbers(other) and first.tasks == other.tasks


CHANGES = {"attention": "vanilla", "depth": 2, "lpa_layers": 0, "lambda_init": 1, "dim": 20, "num_heads": 2}
CHANGES |= {"mlp_ratio": 1, "drop_path": 0.5, "image_size": 12, "patch_size": 4, "epochs": 3, "later_epochs_factor": 2}
CHANGES |= {
    "batch_size": 8,
    "optimizer": "adamw",
    "lr": 0.1,
    "later_lr_factor": 2,
    "warmup_epochs": 1,
    "weight_decay": 1,
}
CHANGES |= {"crop": "pad", "flip": True, "randaugment": 5, "mixup": 2, "label_smoothing": 0, "repeats": 2}
CHANGES |= {"loss": "sigmoid", "distill_rows": "old", "distill_weight": 9, "temperature": 9, "distill_finetune": True}
CHANGES |= {"memory": 8, "memory_per_class": 2, "replays": 1, "finetune_epochs": 0, "finetune_lr": 0.1, "seed": 1}
CHANGES |= {"divergence_weight": 1}


@pytest.mark.slow
def test_every_training_setting_changes_the_model(digits):
    def weights(**settings):
        learner = tiny_learner("dytox+", **{"flip": False, "precision": "fp32"} | settings)
        learner.learn(lesson(digits, "01", 6), progress=False).learn(lesson(digits, "23", 6), progress=False)
        return torch.cat([tensor.flatten() for tensor in learner.method.parameters()])

    usual = weights()
    assert [key for key, value in CHANGES.items() if torch.equal(weights(**{key: value}), usual)] == []


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_a_methods_workload_is_what_it_then_does(method):
    experiment, events = resolve_run(TINY_RUN | {"method": method}), []
    tiny_run(method=method, callbacks=[events.append])
    planned = sum(map(experiment.learner().method.workload, experiment.tasks(experiment.scenario)))
    assert sum(event.work for event in events if isinstance(event, vitcl.StepDone)) == pytest.approx(planned)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.slow
def test_both_precisions_learn(precision):
    result = tiny_run(precision=precision, classes=2, train_per_class=60, test_per_class=None, epochs=12, batch_size=8)
    assert result.class_il.last > 90 and result.environment["precision"] == precision


def test_muon_matches_torchs():
    shapes = [(16, 16), (16, 16), (8, 24), (24, 8)]
    ours, theirs = ([nn.Parameter(torch.ones(shape) / 10) for shape in shapes] for _ in range(2))
    optimizers = Muon(ours, 0.01, 0.1), torch.optim.Muon(theirs, 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for mine, reference in zip(ours, theirs, strict=True):
            mine.grad = reference.grad = torch.randn_like(mine)
        for optimizer in optimizers:
            optimizer.step()
    for mine, reference in zip(ours, theirs, strict=True):
        assert (mine - reference).norm() < 0.05 * (reference - 0.1).norm()  # torch's rounds to bfloat16


def test_weight_decay_spares_the_locality_parameters(digits):
    learner = tiny_learner(optimizer="adamw")
    stage = first_stage(learner, lesson(digits, "01"))
    ((decayed, spared),) = (optimizer.param_groups for optimizer in build_optimizers(learner.method, stage))
    names = {parameter: name for name, parameter in learner.method.named_parameters()}
    assert decayed["weight_decay"] > spared["weight_decay"] == 0
    assert all(names[p].endswith("weight") and p.ndim > 1 for p in decayed["params"])
    assert {"backbone.blocks.0.attn.lam", "backbone.blocks.0.attn.position"} <= {names[p] for p in spared["params"]}


def test_the_estimate_extrapolates_from_the_first_steps(monkeypatch):
    log, clock = io.StringIO(), iter(range(100))
    with Progress(total=6001, stream=log) as progress:
        monkeypatch.setattr("vitcl.training.progress.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
        for _ in range(5):
            progress(vitcl.StepDone(1, "train", 1, 9, work=10))
    assert log.getvalue() == "At this rate, training will take about 10 min in all.\n"


def test_history_drops_a_line_that_a_crash_cut_short(tmp_path):
    (file := tmp_path / "history.csv").write_text("task,stage,epoch\n1,train,1\n12,train,1\n1")
    History(file, tasks_done=1)
    assert file.read_text() == "task,stage,epoch\n1,train,1\n"


SPAWNED = """
import multiprocessing, sys, torch, vitcl
from vitcl.data.loading import ImageRows

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    settings = dict(image_size=8, dim=16, num_heads=4, depth=1, epochs=1, batch_size=4, device="cpu")
    resident = vitcl.Learner("finetune", **settings).learn("birds")
    ImageRows.__init__.__defaults__ = (0,)  # nothing fits, so everything streams
    streamed = vitcl.Learner("finetune", workers=1, **settings).learn("birds")
    print(all(map(torch.equal, resident.method.parameters(), streamed.method.parameters())))
"""


@pytest.mark.slow
def test_spawned_workers_finish_and_change_nothing(tmp_path):
    write_classes("birds", ["owl", "wren"])
    (tmp_path / "script.py").write_text(SPAWNED)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "True", done.stderr


UNGUARDED = """
import multiprocessing, torch, vitcl
from vitcl.data.loading import ImageRows

class Unpicklable(torch.utils.data.Dataset):
    def __init__(self): self.draw = lambda row: torch.full((3, 8, 8), row / 12)
    def __len__(self): return 12
    def __getitem__(self, row): return self.draw(row), row % 2

print("started")
ImageRows.__init__.__defaults__ = (0,)
settings = dict(image_size=8, dim=16, num_heads=4, depth=1, epochs=1, batch_size=4, device="cpu", workers=2)
for data in ("birds", Unpicklable()):
    found = []
    for method in multiprocessing.get_all_start_methods():
        multiprocessing.set_start_method(method, force=True)
        found.append(list(vitcl.Learner("finetune", **settings).learn(data).method.parameters()))
    print(all(all(map(torch.equal, found[0], other)) for other in found))
"""


@pytest.mark.slow
def test_an_unguarded_script_finishes_alike_under_every_start_method(tmp_path):
    write_classes("birds", ["owl", "wren"])
    (tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["started", "True", "True"], done.stderr


def test_files_and_bytes_decode_on_threads_and_a_users_code_does_not():
    file, threads = write_classes("birds", ["owl"]) / "owl/0.png", {}

    class Watched(vitcl.Preprocessing):
        def decode(self, picture):
            threads[type(picture)] = threading.current_thread()
            return super().decode(picture)

    pictures = [lambda: file, file, file.read_bytes()]
    first, second = stream(pictures, Watched(8, 8), torch.tensor([[0, 1], [2, 0]]), Runtime(torch.device("cpu")))
    assert torch.equal(first, second)
    assert [threads[type(picture)] is threading.current_thread() for picture in pictures] == [True, False, False]
