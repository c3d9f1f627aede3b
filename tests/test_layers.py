import math

import pytest
import torch
from helpers import fixture
from hypothesis import given
from hypothesis import strategies as st
from timm.models.convit import GPSA
from torch.testing import assert_close

import vitcl
from vitcl.layers.attention import SelfAttention
from vitcl.layers.class_attention import ClassAttention
from vitcl.layers.gpsa import GatedPositionalAttention
from vitcl.models.convit import ConViT, ConViTSettings
from vitcl.models.task_tokens import TaskTokenViT

grids = st.tuples(st.integers(1, 5), st.integers(1, 5))


def offset(i, j, columns):
    return j % columns - i % columns, j // columns - i // columns


@given(grids)
def test_encoding_and_nonlocality_match_their_equations(grid):
    patches = range(grid[0] * grid[1])
    offsets = [[offset(i, j, grid[1]) for j in patches] for i in patches]
    assert vitcl.quadratic_encoding(grid).tolist() == [[[x * x + y * y, x, y] for x, y in row] for row in offsets]

    attention = torch.rand(2, 3, len(patches), len(patches), dtype=torch.float64).softmax(-1)
    slow = sum(attention[..., i, j] * math.hypot(*offsets[i][j]) for i in patches for j in patches) / len(patches)
    assert_close(vitcl.nonlocality(attention, grid), slow)


def test_a_wrong_grid_is_refused():
    with pytest.raises(ValueError, match="class or register"):
        vitcl.nonlocality(torch.ones(2, 17, 17), (4, 4))
    with pytest.raises(ValueError, match="grid="):
        vitcl.LocalityPreservedAttention(8, 4)(torch.ones(1, 6, 8))
    with pytest.raises(ValueError, match="equally"):
        vitcl.LocalityPreservedAttention(10, 4)


def test_lpa_matches_the_authors_numbers():
    given = fixture("lpa_layer")
    layer = vitcl.LocalityPreservedAttention(24, 12).double()
    names = {"q.weight": "w_q", "k.weight": "w_k", "v.weight": "w_v", "proj.weight": "w_o", "proj.bias": "b_o"}
    layer.load_state_dict({ours: given[key] for ours, key in (names | {"lam": "lam", "position": "v"}).items()})

    attention, out = layer.attention(given["x"]), layer(given["x"])
    out.backward(given["grad_out"])

    assert_close(attention, given["attention"], atol=1e-10, rtol=0)
    assert_close(out, given["out"], atol=1e-10, rtol=0)
    assert_close(vitcl.nonlocality(attention, (4, 4)).mean(0), given["nonlocality"])
    assert_close(layer.lam.grad, given["grad_lam"])
    assert_close(layer.position.grad, given["grad_v"])


def test_lpa_starts_as_the_paper_says():
    layer = vitcl.LocalityPreservedAttention(24, 12)
    assert layer.position[:9].tolist() == [[-1, 2 * x, 2 * y] for x in (-1, 0, 1) for y in (-1, 0, 1)]
    assert 0 < layer.position[9:].abs().max() < 0.1
    assert_close(layer.lam, torch.full((12,), 0.02))
    assert torch.equal(layer.v.weight, torch.eye(24))
    assert layer.q.bias is layer.k.bias is layer.v.bias is None


def test_gpsa_matches_timm_in_outputs_and_gradients():
    theirs, ours = GPSA(24, num_heads=4).double(), GatedPositionalAttention(24, 4).double()
    theirs.rel_indices = theirs.get_rel_indices(16).double()  # which an older timm leaves in float32
    torch.nn.init.normal_(theirs.gating_param)
    q, k = theirs.qk.weight.chunk(2)
    weights = {
        "q.weight": q,
        "k.weight": k,
        "gate": theirs.gating_param,
        "position": theirs.pos_proj.weight[:, [2, 0, 1]],
    }
    ours.load_state_dict(
        weights | {name: theirs.state_dict()[name] for name in ("v.weight", "proj.weight", "proj.bias")}
    )
    x = torch.randn(2, 16, 24, dtype=torch.float64, requires_grad=True)
    probe = torch.randn_like(x)

    assert_close(ours(x), theirs(x))
    mine = torch.autograd.grad(ours(x), [x, ours.gate, ours.position], probe)
    timms = torch.autograd.grad(theirs(x), [x, theirs.gating_param, theirs.pos_proj.weight], probe)
    assert_close(mine, (timms[0], timms[1], timms[2][:, [2, 0, 1]]))


def test_gpsa_starts_as_timms_does():
    theirs = GPSA(18, num_heads=9)
    theirs.local_init()
    assert_close(GatedPositionalAttention(18, 9).position.data, theirs.pos_proj.weight.data[:, [2, 0, 1]])


def test_vanilla_and_class_attention_match_torch():
    reference, x = torch.nn.MultiheadAttention(24, 4, batch_first=True), torch.randn(2, 10, 24)
    weights = dict(zip(("q.weight", "k.weight", "v.weight"), reference.in_proj_weight.chunk(3), strict=True))
    weights |= {f"proj.{name}": tensor for name, tensor in reference.out_proj.state_dict().items()}
    for layer, queries in ((SelfAttention(24, 4), x), (ClassAttention(24, 4), x[:, :1])):
        layer.load_state_dict(weights)
        assert_close(layer(x), reference(queries, x, x)[0])


@pytest.mark.parametrize("kind", [SelfAttention, GatedPositionalAttention, vitcl.LocalityPreservedAttention])
@given(grid=grids, heads=st.integers(1, 10))
def test_every_kind_gives_distributions_on_any_grid(kind, grid, heads):
    layer, x = kind(2 * heads, heads), torch.randn(2, grid[0] * grid[1], 2 * heads)
    assert_close(layer.attention(x, grid).sum(-1), torch.ones(2, heads, x.shape[1]))
    assert layer(x, grid).shape == x.shape


@pytest.mark.parametrize("count", range(4))
def test_lpa_replaces_gpsa_from_the_shallowest_layer(count):
    model = ConViT(ConViTSettings.resolve({"depth": 3, "lpa_layers": count}))
    expected = [vitcl.LocalityPreservedAttention] * count + [GatedPositionalAttention] * (3 - count)
    assert [type(block.attn) for block in model.blocks] == expected


@given(tokens=st.integers(1, 6))
def test_the_masked_pass_equals_one_pass_a_token(tokens):
    model = TaskTokenViT(ConViTSettings.resolve({"depth": 1, "dim": 18, "image_size": 8})).double()
    for _ in range(tokens - 1):
        model.add_token()
    for parameter in model.class_block.parameters():
        parameter.data.normal_()
    images = torch.randn(2, 3, 8, 8, dtype=torch.float64)
    alone = [model.class_block(torch.cat([t.expand(2, 1, -1), model.patches(images)], 1))[:, 0] for t in model.tokens]
    assert_close(model(images), torch.cat(alone, 1))


@pytest.mark.parametrize(("grid", "dim"), [((8, 8), 72), ((14, 14), 288), ((5, 24), 90)])
def test_the_fused_form_keeps_its_precision_in_16_bits(grid, dim):
    layer, x = vitcl.LocalityPreservedAttention(dim, 9), torch.randn(2, grid[0] * grid[1], dim)
    layer.position.data += 0.1 * torch.randn(9, 3)
    exact = layer(x, grid)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer.fused(x, grid)
    torch.testing.assert_close(layer.fused(x, grid), exact, atol=1e-4, rtol=1e-4)
    assert (rounded - exact).norm() < 0.01 * exact.norm()


def test_local_attention_has_no_denormal_weights():
    maps = vitcl.LocalityPreservedAttention(72, 9).attention(torch.randn(2, 64, 72))
    assert maps.min() > 1e6 * torch.finfo(torch.float32).tiny
