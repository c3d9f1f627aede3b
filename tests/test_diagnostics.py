from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import assert_identical, tiny_run
from timm.models.vision_transformer import ParallelScalingBlock, VisionTransformer
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import vitcl
from vitcl.analysis.probing import watch_attention
from vitcl.models.convit import ConViT, ConViTSettings

KINDS = {
    "plain": {},
    "registers": {"reg_tokens": 3, "qk_norm": True},
    "pooled": {"class_token": False, "global_pool": "avg"},
    "any size": {"dynamic_img_size": True, "img_size": 16},
}
GRID = (2, 3)


def vit(kind="plain", **options):
    sizes = {"img_size": (8, 12), "patch_size": 4, "embed_dim": 16, "depth": 3, "num_heads": 4}
    model = VisionTransformer(**sizes | KINDS[kind] | options)
    for name, parameter in model.named_parameters():
        if "qkv" in name:
            parameter.data.normal_(std=0.4)
    return model.eval()


@torch.no_grad()
def maps_by_hand(model, images):
    x, found = model.norm_pre(model._pos_embed(model.patch_embed(images))), []
    for block in model.blocks:
        q, k, _ = block.attn.qkv(block.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        found.append((block.attn.q_norm(q) @ block.attn.k_norm(k).mT / 2).softmax(-1))
        x = block(x)
    return found


@pytest.fixture
def images():
    return torch.randn(5, 3, 8, 12)


@pytest.mark.parametrize("kind", KINDS)
def test_nonlocality_of_a_timm_model(kind, images):
    model = vit(kind)
    among_patches = torch.stack(maps_by_hand(model, images))[..., -6:, -6:]
    expected = vitcl.nonlocality(among_patches / among_patches.sum(-1, keepdim=True), GRID).mean(1)
    loader = DataLoader(TensorDataset(images, torch.zeros(5)), batch_size=2)
    assert_close(vitcl.measure_nonlocality(model, loader), expected)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_rollout_of_a_timm_model(kind, residual, images):
    model = vit(kind)
    first, second, third = (maps.mean(1) for maps in maps_by_hand(model, images))
    identity = torch.eye(first.shape[-1]) * residual
    product = (third + identity) @ (second + identity) @ (first + identity)
    row = (product.mean(1) if kind == "pooled" else product[:, 0])[:, -6:]
    assert_close(vitcl.attention_rollout(model, images, residual), (row / row.sum(1, keepdim=True)).view(5, *GRID))


def test_examining_a_model_leaves_it_as_it_was(images):
    model = vit(drop_path_rate=0.5).train()
    model.blocks[0].eval()
    before = deepcopy(model)
    assert torch.equal(vitcl.measure_nonlocality(model, images), vitcl.measure_nonlocality(model, images))
    for ours, theirs in zip(model.modules(), before.modules(), strict=True):
        assert ours.training == theirs.training and not ours._forward_pre_hooks
        assert getattr(ours, "fused_attn", None) == getattr(theirs, "fused_attn", None)
    assert_identical(model.state_dict(), before.state_dict())


def test_other_block_types_are_read_and_other_models_refused(images):
    assert vitcl.measure_nonlocality(vit(block_fn=ParallelScalingBlock), images).shape == (3, 4)
    with pytest.raises(ValueError, match="not a ViT"):
        vitcl.measure_nonlocality(nn.Conv2d(3, 3, 1), images)
    with pytest.raises(ValueError, match="no images"):
        vitcl.attention_rollout(vit(), [])


def test_the_model_never_sees_more_than_a_small_batch():
    model, sizes = vit(), []
    model.register_forward_pre_hook(lambda _, arguments: sizes.append(len(arguments[0])))
    vitcl.measure_nonlocality(model, torch.randn(100, 3, 8, 12))
    assert sum(sizes) == 100 and max(sizes) <= 32


def test_the_spectrum_is_numpys_even_with_a_large_mean():
    images = torch.randn(70, 3, 2, 2, dtype=torch.float64) * torch.arange(1, 13).view(3, 2, 2) + 1e7
    model = nn.Sequential(nn.Flatten(), nn.PReLU().double())
    expected = np.linalg.eigvalsh(np.cov(images.flatten(1).numpy().T))[::-1][:5]
    np.testing.assert_allclose(vitcl.feature_spectrum(model, images, count=5), expected, rtol=1e-5)


def test_growth_is_relative_to_the_first_task_or_to_joint_training():
    assert vitcl.nonlocality_growth([[2, 4], [3, 3]]).tolist() == [[0, 0], [50, -25]]
    assert vitcl.nonlocality_growth([[2, 4], [3, 3]], joint=[[1, 4], [2, 6]]).tolist() == [[100, 0], [50, -50]]
    with pytest.raises(ValueError, match="differ"):
        vitcl.nonlocality_growth([[2, 4]], joint=[[2]])


def test_a_head_with_no_peak_has_no_centre():
    layer = vitcl.LocalityPreservedAttention(8, 4)
    layer.position.data[:2] = torch.tensor([[-0.5, 1, -2], [0.1, 1, 1]])
    (heads,) = vitcl.positional_heads(layer)
    assert heads.centre[0].tolist() == [1, -2] and heads.width[0] == 1
    assert heads.centre[1].isnan().all() and heads.width[1].isnan() and heads.gate is None


@pytest.mark.parametrize("kind", KINDS)
def test_a_converted_model_can_keep_its_function_and_learns_its_locality(kind, images):
    model = vit(kind)
    converted = vitcl.convert_to_lpa(deepcopy(model), lambda_init=1, locality_strength=0)
    assert_close(deepcopy(converted)(images), model(images))
    converted(images).square().sum().backward()
    layer = converted.blocks[0].attn
    assert layer.lam.grad.abs().min() > 0 and layer.position.grad.abs().min() > 0


def test_a_converted_layer_is_lpa(images):
    model = vitcl.convert_to_lpa(vit("pooled", qkv_bias=False), layers=1, lambda_init=0.3)
    converted, ours, x = model.blocks[0].attn, vitcl.LocalityPreservedAttention(16, 4, 0.3), torch.randn(2, 6, 16)
    weights = dict(zip(("q.weight", "k.weight", "v.weight"), converted.inner.qkv.weight.chunk(3), strict=True))
    ours.load_state_dict(weights | {f"proj.{k}": v for k, v in converted.inner.proj.state_dict().items()}, strict=False)
    assert_close(converted(x), ours(x, GRID))

    seen = []
    watch_attention(model, images, seen.append)
    assert len(seen) == 3 and len(vitcl.positional_heads(model)) == 1
    with pytest.raises(ValueError, match="ConvertedAttention"):
        vitcl.convert_to_lpa(model)


@pytest.mark.parametrize("attention", ["lpa", "gpsa", "vanilla"])
def test_a_run_records_the_diagnostics_task_by_task(attention):
    result = tiny_run(method="dytox", attention=attention, depth=2, dim=20, num_heads=5)
    assert np.shape(result.nonlocality_by_head) == (2, 2, 5)
    np.testing.assert_allclose(np.mean(result.nonlocality_by_head, -1), result.nonlocality, atol=1e-4)
    np.testing.assert_allclose(
        np.sum([rollout.heat for rollout in result.rollouts], (2, 3)), np.ones((2, 2)), atol=1e-3
    )
    assert len(result.spectrum) == 40 and result.spectrum == sorted(result.spectrum, reverse=True)
    if attention == "vanilla":
        assert result.heads is None
    else:
        key = "lam" if attention == "lpa" else "gate"
        assert result.heads[0][0][key] != result.heads[1][0][key]


def test_the_last_layer_alone_is_the_class_tokens_row():
    vit = VisionTransformer(img_size=16, patch_size=4, embed_dim=12, depth=2, num_heads=3, reg_tokens=2)
    for model in (vit, ConViT(ConViTSettings.resolve({"image_size": 8, "depth": 2}))):
        layers, images = [], torch.randn(2, 3, *[16 if model is vit else 8] * 2)
        watch_attention(model, images, layers.append)
        row = layers[-1].maps.mean(1)[:, 0, -16:]
        found = vitcl.attention_rollout(model, images, last_layer=True)
        torch.testing.assert_close(found.flatten(1), row / row.sum(1, keepdim=True))
