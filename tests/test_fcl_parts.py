"""The two-phase model, EWC and the ridge classifier, against plainer ways to compute the same."""

import json

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.stats import multivariate_normal
from torch import nn

from vitcl.layers.tab import TAB
from vitcl.models.backbone import Backbone
from vitcl.models.checkpoints import write_toy_checkpoint
from vitcl.models.fcl_vit import CachedTwoPhase
from vitcl.models.penalty import evidence_loss
from vitcl.models.ridge import RandomRidge, RidgeSettings
from vitcl.retention.ewc import EWC, fisher_information


def two_phase(folder, **architecture):
    """A model on a toy backbone of this architecture, with no weight left at a convenient 0 or 1."""
    write_toy_checkpoint(folder)
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] |= architecture
    (folder / "config.json").write_text(json.dumps(config))
    tensors = timm.create_model(config["architecture"], num_classes=0, **config["model_args"]).state_dict()
    save_file({name: x + 0.1 * torch.randn_like(x) for name, x in tensors.items()}, folder / "model.safetensors")
    return CachedTwoPhase(Backbone.open(str(folder)), dropout=0.5)


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 7), st.integers(1, 7))
def test_a_tab_is_torchs_cross_attention(heads, head_dim, queries, keys):
    torch.manual_seed(0)
    block = timm.models.vision_transformer.Block(dim := heads * head_dim, heads, qkv_bias=True).double()
    oracle = nn.MultiheadAttention(dim, heads, batch_first=True).double()
    oracle.in_proj_weight, oracle.in_proj_bias, oracle.out_proj = *block.attn.qkv.parameters(), block.attn.proj
    f, g = torch.randn(2, queries, dim).double(), torch.randn(2, keys, dim).double()
    expected = f + oracle(block.norm1(f), block.norm1(g), block.norm1(g))[0]
    torch.testing.assert_close(TAB(block)(f, g), expected + block.mlp(block.norm2(expected)))


@pytest.mark.parametrize(
    "architecture",
    [{}, {"qkv_bias": False, "pre_norm": True}, {"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True}],
)
def test_the_fast_form_is_the_literal_one(tmp_path, architecture):
    model, inputs, found = two_phase(tmp_path, **architecture), torch.randn(3, 3, 16, 16), []
    r = model.network.forward_features(inputs)
    for form in (lambda: model(r), lambda: model.literal(inputs)[0]):
        torch.manual_seed(1)
        z = form()
        found.append((z, torch.autograd.grad(z[:, :5].sum(), list(model.parameters()), materialize_grads=True)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.eval()(r, model.folded()), model.literal(inputs)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_fisher_information_equals_a_loop_over_samples(tmp_path, batch_size):
    model, r = nn.Sequential(two_phase(tmp_path), nn.Linear(48, 4)), torch.randn(11, 17, 48)
    torch.manual_seed(1)
    found = fisher_information(model, r.split(batch_size))
    assert model.training
    torch.manual_seed(1)
    expected = {name: torch.zeros_like(weight) for name, weight in model.eval().named_parameters()}
    for sample, draw in zip(r, torch.rand(11), strict=True):
        logits = model.zero_grad() or model(sample[None])
        nn.functional.cross_entropy(logits, torch.searchsorted(logits[0].softmax(0).cumsum(0), draw[None])).backward()
        for name, weight in model.named_parameters():
            expected[name] += 0 if weight.grad is None else weight.grad**2 / 11
    torch.testing.assert_close(found, expected, atol=1e-7, rtol=1e-3)


def test_fisher_information_of_softmax_regression_is_the_textbooks():
    model, x = nn.Linear(3, 4), 2 * torch.randn(20_000, 3)
    model.bias.requires_grad_(False)
    p, found = model(x).softmax(1).detach(), fisher_information(model, x.split(5000))
    assert list(found) == ["weight"]
    torch.testing.assert_close(found["weight"], (p * (1 - p)).T @ x**2 / len(x), atol=0, rtol=0.1)


def test_the_penalty_by_hand_over_two_tasks():
    layer, ewc = nn.Linear(2, 1), EWC()
    assert ewc.penalty(layer) == 0
    ewc.consolidate(layer, {"weight": torch.tensor([[1.0, 2.0]])})
    layer.weight.data += 7
    ewc.consolidate(layer, {"weight": torch.tensor([[0.0, 0.02]]), "bias": torch.tensor([0.01])}, normalize=True)
    layer.weight.data[0, 1] += 0.5
    (penalty := ewc.penalty(layer)).backward()
    assert penalty.item() == pytest.approx((2 + 2) * 0.5**2 / 2, rel=1e-4)
    assert layer.weight.grad[0].tolist() == pytest.approx([0, (2 + 2) * 0.5], rel=1e-4)


@given(st.integers(2, 12), st.integers(1, 20))
def test_the_evidence_is_the_gaussian_likelihood_of_the_labels(count, width):
    torch.manual_seed(count)
    hidden, targets, gaps = torch.rand(count, width).double(), torch.eye(3)[torch.arange(count) % 3].double(), []
    for penalty in (0.1, 1, 30):
        shape = (hidden @ hidden.T / penalty + torch.eye(count)).numpy()
        noise = np.trace(targets.numpy().T @ np.linalg.solve(shape, targets.numpy())) / targets.numel()
        expected = -2 * multivariate_normal(cov=noise * shape).logpdf(targets.T).sum() / targets.numel()
        gaps.append(expected - evidence_loss(hidden.T @ hidden, hidden.T @ targets, count, penalty))
    assert np.ptp(gaps) < 1e-6


def test_held_out_outputs_are_those_of_a_fit_without_the_rows_burst():
    ridge = RandomRidge(50, RidgeSettings.resolve({"random_features": 40, "ridge": 3}))
    features, labels = torch.randn(15, 50).repeat(2, 1) + 0.1 * torch.randn(30, 50), torch.arange(30) % 3
    ridge.grow(3)
    hidden, targets = ridge.hidden(features).double(), torch.eye(3)[labels].double()
    for row, found in zip(*ridge.learn(features, labels), strict=True):
        rest = torch.arange(30) % 15 != row % 15
        weight = torch.linalg.solve(hidden[rest].T @ hidden[rest] + 3 * torch.eye(40), hidden[rest].T @ targets[rest])
        torch.testing.assert_close(found, (hidden[row] @ weight).float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_features_give_no_nan(value):
    ridge, features = RandomRidge(4, RidgeSettings.resolve({"random_features": 20})), torch.full((6, 4), value)
    ridge.grow(2)
    ridge.learn(features, torch.arange(6) % 2)
    torch.testing.assert_close(ridge(features).softmax(1), torch.full((6, 2), 0.5))
