"""The loop over tasks, as a researcher writes it."""

import pytest
import torch
from helpers import TINY_RUN, assert_same_run, tiny_run

import vitcl


def experiment(out="loop", **settings):
    return vitcl.Experiment(out=out, progress=False, **TINY_RUN | settings)


def test_the_loop_is_the_run_with_or_without_a_call_of_measure():
    tiny_run()
    for task in (found := experiment()):
        found.learn(task)
    assert_same_run("run", "loop")
    assert list(experiment()) == [] and experiment().result.class_il == found.result.class_il
    assert experiment().learner.classes == list("0123")


@pytest.mark.parametrize("measured", [False, True])
def test_an_error_in_the_users_cell_loses_nothing_and_the_cell_can_be_run_again(measured):
    tiny_run()
    found, epochs = experiment(callbacks=[lambda event: epochs.append(type(event))]), []
    with pytest.raises(ZeroDivisionError):
        for task in found:
            found.learn(task)
            if measured:
                found.measure()
            raise ZeroDivisionError
    for task in found:
        found.learn(task)
    assert_same_run("run", "loop")
    assert epochs.count(vitcl.EpochDone) == len(found.result.history)


def test_own_measures_reach_the_result_the_frame_and_the_report():
    for task in (found := experiment()):
        found.learn(task)
        found.measure(drift=torch.tensor(0.5) * task.index, tested=lambda learner, images: len(images))
        found.measure(**{"memory": 7, "<b>": float("nan")} if task.index else {})
        if task.index:
            break
    assert found.result.measures == {"drift": [0, 0.5], "tested": [10, 20], "memory": [None, 7], "<b>": [None, None]}
    (row,) = vitcl.read_results("loop").to_dict("records")
    assert (row["drift"], row["measure_memory"], row["memory"], row["last"]) == (
        0.5,
        7,
        200,
        found.result.class_il.last,
    )
    assert "&lt;b&gt;" in (html := vitcl.RunReport(found.result).measures()) and "<b>" not in html


def test_mistakes_in_the_loop_are_named():
    with pytest.raises(vitcl.TrainingError, match="has not finished"):
        experiment().result  # noqa: B018
    with pytest.raises(vitcl.TrainingError, match="inside the loop"):
        experiment().measure()
    with pytest.raises(vitcl.TrainingError, match=r"experiment\.learn"):
        list(experiment())
    for task in (found := experiment()):
        found.learn(task)
        with pytest.raises(vitcl.TrainingError, match="once"):
            found.learn(task)
        for value in (torch.ones(3), "3", [1]):
            with pytest.raises(vitcl.SettingsError, match="'drift' should be one number"):
                found.measure(drift=value)
    assert found.result.measures == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.position.data.zero_(),
        lambda network: network.requires_grad_(False),
        lambda network: setattr(network.blocks[0], "drop_path", torch.nn.Dropout()),
    ],
)
def test_a_learner_that_was_changed_by_hand_is_refused(change):
    change((found := experiment()).learner.method.backbone)
    with pytest.raises(vitcl.SettingsError, match="changed by hand"):
        list(found)


def test_looking_at_the_learner_first_changes_nothing():
    tiny_run()
    (found := experiment()).learner.method.backbone(torch.zeros(1, 3, 8, 8))
    for task in found:
        found.learn(task)
    assert_same_run("run", "loop")


def kernel(*cells):
    exec("\n".join(cells), variables := {"In": list(cells)})
    return vitcl.parameters(variables)


DECLARED = 'method = "icarl"  # a comment\nattention = "lpa"\nsplit = None\nout = None\nweight = 0.5\nmemory = 20'


@pytest.mark.parametrize(
    ("injected", "expected"),
    [
        ("weight = 0.7", {"method": "icarl", "attention": "lpa", "memory": 20}),
        ("lr = 0.1\nepohcs = 1", {"method": "icarl", "attention": "lpa", "memory": 20, "lr": 0.1, "epohcs": 1}),
        ('method = "finetune"\nbackbone = "resnet32"', {"method": "finetune", "backbone": "resnet32", "memory": 20}),
        ('method = "ranpac"\nattention = "lpa"', {"method": "ranpac", "attention": "lpa", "memory": 20}),
    ],
)
def test_parameters_are_told_from_the_users_own_variables(injected, expected):
    assert kernel(DECLARED, f"# Parameters\n{injected}", "loss = 3\nlabels = []") == expected
