"""Every method and every operation of a Learner, on a device that refuses what CUDA or MPS refuses."""

import pytest
import torch
from device import DEVICE, Refused, pretending
from helpers import EVERY_METHOD, lesson, slow

import vitcl

QUICK = ("icarl", "ranpac", "nearest-mean")
ON_DEVICE = {"device": "auto", "precision": "fp32", "workers": 0}


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("cuda", lambda x: x + torch.ones(3)),
        ("cuda", lambda x: torch.ones(3)[x.long()]),
        ("cuda", lambda x: x.index_select(0, torch.tensor([0]))),
        ("cuda", lambda x: torch.zeros(()).add_(x.sum())),
        ("cuda", lambda x: torch.rand(3, device=x.device, generator=torch.Generator())),
        ("cuda", lambda x: x.numpy()),
        ("mps", lambda x: x.double()),
        ("mps", lambda x: x.to("cpu", torch.float64)),
        ("mps", lambda x: torch.zeros(3).double().copy_(x)),
    ],
)
def test_the_device_refuses(kind, mistake):
    mistake(torch.ones(3))
    with pretending(kind), pytest.raises(Refused):
        mistake(torch.ones(3, device=DEVICE))


def test_the_device_computes():
    with pretending("cuda"):
        x = torch.tensor([1.0, 2.0, 3.0], device=DEVICE).requires_grad_()
        (x[[0, 2]].square().sum() * torch.tensor(2)).backward()
        assert x.grad.is_cuda and x.grad.cpu().tolist() == [4, 0, 12]


def scores(learner, images):
    return [score for found in learner.predict(images.pictures, top=9) for _, score in sorted(found.top)]


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("method", [name if name in QUICK else slow(name) for name in EVERY_METHOD])
def test_every_method_runs_and_its_model_answers_as_on_the_cpu(method, kind, tiny_settings, digits):
    few = {"classes": 4, "train_per_class": 6, "test_per_class": 3, "report": False, "progress": False}
    test = digits.test.first(2)
    with pretending(kind) as operations:
        result = vitcl.run(out="run", **tiny_settings(method) | few | ON_DEVICE)
        found = scores(vitcl.Learner.load("run/model", **ON_DEVICE), test)
    assert result.environment["device"] == "meta" and operations["convolution"]
    assert found == pytest.approx(scores(vitcl.Learner.load("run/model", device="cpu"), test), abs=5e-3)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ranpac"},
        {"method": "ranpac", "random_features": 16},
        {"method": "ranpac", "keep_features": False},
        {"method": "nearest-mean"},
    ],
    ids=["dual", "primal", "sums", "means"],
)
def test_a_year_with_a_model_ends_as_on_the_cpu(settings, kind, tiny_settings, digits, monkeypatch):
    settings, test = tiny_settings(settings["method"]) | settings | ON_DEVICE, digits.test.first(3)

    def year(device):
        monkeypatch.setenv("VITCL_CACHE", f"cache-{device}")
        learner, other = (vitcl.Learner(**settings | {"device": device}) for _ in range(2))
        learner.learn(lesson(digits, "012"), progress=False).learn(lesson(digits, "34"), test=test)
        learner.learn((lesson(digits, "0", 1).pictures, ["1"]), progress=False).rename("3", "three").remove("4")
        suspects = learner.audit(lesson(digits, "01"), top=2, sheet=f"{device}.png")
        if settings.get("keep_features", True):
            learner.merge(other.learn(lesson(digits, "56"), progress=False)).rename("6", "5", merge=True)
        learner.save(device)
        learner = vitcl.Learner.load(device, device=device)
        learner.predict(test.pictures[:2], explain=f"maps-{device}")
        found = [one.suspicion for one in suspects] + [learner.threshold or 0, learner.evaluate(test).accuracy]
        return [*found, *scores(learner, test)]

    with pretending(kind):
        found = year("auto")
    assert found == pytest.approx(year("cpu"), abs=0.02)
