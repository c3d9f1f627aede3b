"""Few-shot, long-tailed and domain-incremental runs."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import assert_same_run, slow, stop_at, tiny_run, write_classes
from PIL import Image

import vitcl
from vitcl.runs.setup import resolve_run


def test_shots_limit_the_later_classes_for_the_memory_and_joint_training_too():
    result = tiny_run(shots=3)
    assert result.train_counts == [24, 6] and result.test_counts == [10, 10]
    assert vitcl.Learner.load("run/model").method.memory.labels.bincount().tolist() == [12, 12, 3, 3]
    setup = resolve_run({"method": "joint", "shots": 3})
    assert setup.tasks(setup.scenario)[-1].images.counts[2:].tolist() == [3] * 8


def test_imbalance_falls_off_exponentially_and_leaves_the_test_set():
    plain, tailed = (resolve_run({"train_per_class": 100, **more}).scenario for more in ({}, {"imbalance": 100}))
    assert tailed.train.counts.tolist() == [int(100 * 0.01 ** (label / 9) + 1e-6) for label in range(10)]
    assert (
        tailed.train.counts[[0, -1]].tolist() == [100, 1] and tailed.test.counts.tolist() == plain.test.counts.tolist()
    )


def domains(count, classes="abcd"):
    """The same colours, with a grey corner whose level tells the domain."""
    for domain in range(count):
        for file in write_classes(f"d{domain}", classes, 15, size=(8, 8)).glob("*/*.png"):
            pixels = np.array(Image.open(file)) + np.random.default_rng([domain, int(file.stem)]).integers(
                0, 9, (8, 8, 3)
            )
            pixels[:3, :3] = 80 * domain
            Image.fromarray(pixels.astype(np.uint8)).save(file)
    return {"data": [f"d{domain}" for domain in range(count)], "scenario": "domain", "report": False, "progress": False}


def test_a_memory_is_shared_evenly_among_domains(tiny_settings):
    settings = domains(4) | tiny_settings("icarl") | {"memory": 24, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        vitcl.run(out="run", callbacks=[stop_at(3)], **settings)
    vitcl.run(out="run", **settings)
    memory = vitcl.Learner.load("run/model").method.memory
    assert Counter(memory.pixels[:, 0, 0, 0].tolist()) == {0: 6, 80: 6, 160: 6, 240: 6}
    assert memory.labels.bincount().tolist() == [6] * 4


@pytest.mark.parametrize("method", ["dualprompt", "fcl-vit", "slca", "lwf", *map(slow, ("l2p", "coda-prompt", "ewc"))])
def test_methods_with_a_softmax_for_each_task_learn_domains_and_resume(method, tiny_settings):
    settings = domains(3) | tiny_settings(method) | {"epochs": 8, "batch_size": 16, "checkpoint_seconds": 0}
    result = vitcl.run(out="whole", **settings)
    assert min(row[-1] for row in result.class_il.matrix) >= 75 and result.class_il.last >= 60, "chance is 25"
    with pytest.raises(KeyboardInterrupt):
        vitcl.run(out="stopped", callbacks=[stop_at(3)], **settings)
    vitcl.run(out="stopped", **settings)
    assert_same_run("whole", "stopped")


def test_slcas_gaussians_cover_all_domains(tiny_settings):
    settings = domains(2) | tiny_settings("slca") | {"lr": 1e-12}
    del settings["report"]
    for task in (experiment := vitcl.Experiment(out="run", **settings)):
        experiment.learn(task)
    method, images = experiment.learner.method, experiment.scenario.train.select(["a"])
    features = method.features_of(images)
    torch.testing.assert_close(method.means[0], features.mean(0), atol=0.02, rtol=0)
    covariance = method.factors[0] @ method.factors[0].T
    assert (covariance - features.T.cov()).norm() < 0.15 * covariance.norm()


@pytest.mark.parametrize("method", ["ease", "dytox", "der", "ucir", "podnet", "ccil-sd"])
def test_a_method_for_which_a_domain_means_nothing_says_why(method, tiny_settings):
    with pytest.raises(vitcl.DataError, match="no meaning"):
        vitcl.run(out="run", **domains(2) | tiny_settings(method))
