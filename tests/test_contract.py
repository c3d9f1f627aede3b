"""What every method must do, whoever wrote it. Kills and several processes have files of their own."""

import sys

import pytest
from helpers import EVERY_METHOD, FEW, RIVALS, assert_same_run, slow, stop_at, write_classes

import vitcl
from vitcl.methods.method import METHODS
from vitcl.runs.setup import resolve_run

OUTSIDE = """
import torch, vitcl

class Shrink(vitcl.Replay, name="shrink"):
    shrink: float = vitcl.setting(0.5, "How much the logits are penalised.", ge=0)

    def loss(self, task):
        def terms(batch):
            logits = self.network(batch.inputs)
            fit = torch.nn.functional.cross_entropy(logits, batch.targets)
            return {"classification": fit, "size": self.settings.shrink * logits.square().mean()}
        return terms
"""


@pytest.fixture
def outside(tmp_path):
    """The import path of a method in the current folder, which is forgotten again afterwards."""
    (tmp_path / "my_methods.py").write_text(OUTSIDE)
    yield "my_methods:Shrink"
    METHODS.pop("shrink", None)
    sys.modules.pop("my_methods", None)


@pytest.mark.parametrize("method", [slow(name) if name in RIVALS[2:] else name for name in [*EVERY_METHOD, "outside"]])
def test_the_contract(method, tiny_settings, outside):
    """It learns, resumes, saves, loads, and predicts whatever the batch. The rivals run on their own ResNet."""
    settings = tiny_settings(method := outside if method == "outside" else method)
    if method in RIVALS:
        settings = {"method": method, "device": "cpu", "image_size": 8}
    used = resolve_run(settings).settings.in_effect()
    brisk = {
        "epochs": 5,
        "dim": 36,
        "num_heads": 9,
        "batch_size": 16,
        "finetune_epochs": 3,
        "fisher_samples": 8,
    }
    settings |= (
        {key: value for key, value in brisk.items() if key in used}
        | FEW
        | {"train_per_class": 24, "test_per_class": 10}
    )
    settings |= {"data": write_classes("colours", "abcd", 40), "report": False, "progress": False, "precision": "fp32"}

    events = []
    result = vitcl.run(out="whole", callbacks=[events.append], **settings)
    assert min(result.task_il.matrix[0][0], result.task_il.matrix[1][1]) >= 90, "chance is 50"
    assert (result.nonlocality is None) == (used["backbone"] != "convit")
    experiment = resolve_run(result.settings)
    planned = sum(map(experiment.learner().method.workload, experiment.tasks(experiment.scenario)))
    assert sum(event.work for event in events if isinstance(event, vitcl.StepDone)) == pytest.approx(planned)

    if planned:
        with pytest.raises(KeyboardInterrupt):
            vitcl.run(out="stopped", callbacks=[stop_at(2)], checkpoint_seconds=0, **settings)
    vitcl.run(out="stopped", **settings)
    assert_same_run("whole", "stopped")

    learner, test = vitcl.Learner.load("whole/model", device="cpu"), experiment.scenario.test
    assert learner.evaluate(test).accuracy == pytest.approx(result.class_il.last)
    together = learner.predict(test.pictures)
    for other in ([learner.predict([p])[0] for p in test.pictures], learner.predict(test.pictures[::-1])[::-1]):
        assert [found.label for found in other] == [found.label for found in together]
        assert [found.score for found in other] == pytest.approx([found.score for found in together], abs=5e-3)
