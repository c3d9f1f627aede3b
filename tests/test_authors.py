"""`recipe=authors` follows the LPA authors' code in its details, and a run that began without them ends without."""

import json
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, stop_at, tiny_learner, tiny_run
from timm.scheduler import CosineLRScheduler

import vitcl
from vitcl.methods.icarl import ICaRL

AUTHORS = {"scale": "paper", "recipe": "authors"}


@pytest.mark.parametrize(("task", "epochs", "lr"), [(0, 500, 2.5e-4), (1, 600, 4e-4)])
def test_the_rate_is_timms_cosine_stepped_after_each_epoch(task, epochs, lr):
    schedule = ICaRL.schema().resolve(AUTHORS).schedule(task)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr)
    timms = CosineLRScheduler(optimizer, t_initial=600, lr_min=1e-5, warmup_t=5, warmup_lr_init=1e-6)
    assert schedule.epochs == epochs
    for epoch in range(epochs):
        wanted = pytest.approx(optimizer.param_groups[0]["lr"])
        assert schedule.lr_at(epoch + 0.1) == wanted and schedule.lr_at(epoch + 0.9) == wanted
        timms.step(epoch)


@pytest.mark.parametrize("method", ["icarl", "dytox+"])
def test_a_run_from_before_the_details_goes_on_without_them(method):
    settings = AUTHORS | {"method": method, "finetune_epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        tiny_run("old", **settings, authors_details=False, callbacks=[stop_at(1)], checkpoint_seconds=0)
    state = json.loads((file := Path("old/progress.json")).read_text())
    del state["settings"]["authors_details"]
    file.write_text(json.dumps(state))
    without = tiny_run("without", **settings, authors_details=False)
    with pytest.raises(vitcl.FolderError, match="authors_details: False there"):
        tiny_run("old", **settings)
    assert_same_run(tiny_run("old", **settings, authors_details=False).folder, without.folder)
    assert tiny_run("with", **settings).history["loss"].tolist() != without.history["loss"].tolist()


@pytest.mark.parametrize("details", [False, True])
def test_heads_start_as_pytorchs_and_each_token_has_its_own_drop_path(details):
    method = tiny_learner("dytox+", **AUTHORS, authors_details=details, drop_path=0.5).method
    method.grow(2), method.grow(2)
    assert bool(method.head.tasks[0][1].bias.any()) == details
    block, tokens = method.backbone.class_block.train(), torch.randn(200, 5, 16)
    skipped = (block(tokens, 2) == tokens[:, :2]).all(2)
    assert skipped.any() and skipped[:, 0].equal(skipped[:, 1]) != details
