"""Sizes that would exhaust memory or time are refused at once, and large ones that can run are not."""

import json
import subprocess
import sys

import pytest
import torch
from helpers import TINY_RUN, lesson, pairs, tiny_learner

from vitcl.data.augmentation import epoch_order
from vitcl.methods.method import next_task
from vitcl.runs.setup import resolve_run

ALIASES = "[&a0 [x,x]," + ",".join(f"&a{n + 1} [*a{n},*a{n}]" for n in range(40)) + "]"
REFUSED = [
    (["run", "depth=10000000"], "depth=10000000 is not valid"),
    (["run", "dim=900000"], "weights, and the limit is"),
    (["run", "mlp_ratio=1e9"], "weights, and the limit is"),
    (["run", "depth=5000", "dim=1800"], "weights, and the limit is"),
    (["run", "dim=9000"], "GB of memory"),
    (["run", "image_size=1024", "patch_size=1"], "patches, and the limit is"),
    (["run", "image_size=1024", "patch_size=4"], "GB of memory"),
    (["run", "image_size=100000"], "image_size=100000 is not valid"),
    (["run", "replays=1000000000"], "replays=1000000000 is not valid"),
    (["run", *pairs(TINY_RUN)[:-3], "memory=2000", "replays=100000"], "exemplars in an epoch"),
    (["run", "workers=100000"], "workers=100000 is not valid"),
    (["run", "later_epochs_factor=1e308"], "too large"),
    (["run", f"epochs={10**400}"], "too large"),
    (["run", f"class_order={ALIASES}"], "aliases"),
    (["run", "--config", "quoted.json"], "aliases"),
    (["run", "split=" + "[" * 5000 + "]" * 5000], "nested too deeply"),
    (["study", "locality", f"seed={ALIASES}"], "aliases"),
    (["study", "locality", *(f"{key}={list(range(1, 1000))}" for key in ("seed", "epochs", "memory"))], "10,000 runs"),
    (["study", "locality", "--jobs=1000000000"], "--jobs"),
]
CAPPED = """
import contextlib, io, json, resource, sys, time
import psutil, vitcl.runs.run
from vitcl.cli.app import main

cap = psutil.Process().memory_info().vms + 2**31
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for arguments in json.load(sys.stdin):
    sys.argv, began = ["vitcl", *arguments], time.process_time()
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            main()
        except SystemExit as exit:
            print(json.dumps([exit.code, said.getvalue(), time.process_time() - began]))
try:
    vitcl.run(class_order=range(10**30))
except vitcl.SettingsError as error:
    print(error, file=sys.stderr)
"""


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="caps the address space")
@pytest.mark.slow
def test_enormous_sizes_are_refused_at_once_under_a_cap_on_memory(tmp_path):
    (tmp_path / "quoted.json").write_text(json.dumps({"split": ALIASES}))
    lines = json.dumps([arguments for arguments, _ in REFUSED])
    done = subprocess.run([sys.executable, "-c", CAPPED], input=lines, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "too many for a setting" in done.stderr, done.stderr
    for (_, reason), line in zip(REFUSED, done.stdout.splitlines(), strict=True):
        status, said, seconds = json.loads(line)
        assert status == 2 and reason in said and len(said) < 500 and seconds < 10, line


@pytest.mark.parametrize(
    "settings",
    [
        {"depth": 48, "dim": 1664, "num_heads": 16, "mlp_ratio": 4.92, "image_size": 518, "patch_size": 14},
        {"depth": 1000, "image_size": 1024},
        {"memory": 10**12, "batch_size": 10**12, "epochs": 10**9, "repeats": 10**12, "class_order": range(1000)},
    ],
)
def test_a_size_that_some_machine_can_run_is_a_valid_setting(settings):
    assert resolve_run(settings)


@pytest.mark.parametrize("repeats", [1, 3, 7, 50])
def test_repeated_views_are_the_first_rows_of_a_repeated_shuffle(repeats):
    expected = torch.randperm(7).repeat_interleave(repeats)[:7]
    torch.manual_seed(0)
    assert torch.equal(torch.cat(epoch_order(7, 4, repeats)), expected)
    assert torch.cat(epoch_order(7, 4, 10**30)).unique().numel() == 1


def test_many_replays_show_the_whole_memory_that_many_times(digits):
    learner = tiny_learner("replay", backbone="convit", memory=4, replays=50_000)
    learner.learn(lesson(digits, "01"), progress=False)
    images = learner.method.training_images(next_task(learner.tasks, lesson(digits, "23")))
    assert images.labels[24:].tolist() == [0, 0, 1, 1] * 50_000
