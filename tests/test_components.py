"""The papers' components on timm's networks, with no Learner."""

import pytest
import timm
import torch
from timm.models import vision_transformer as vt
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import vitcl
from vitcl.layers.tab import PlainTAB
from vitcl.models.convit import ConViT, ConViTSettings
from vitcl.retention.ewc import fisher_by_loop

SMALL = {"img_size": 16, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 4, "num_classes": 3}
IMAGES = torch.randn(5, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def convit():
    return ConViT(ConViTSettings.resolve({"image_size": 16, "patch_size": 4, "dim": 16, "num_heads": 4, "depth": 2}))


@pytest.mark.filterwarnings("error")
def test_ewc_takes_a_loader_and_gives_the_fisher_of_one_sample_at_a_time():
    model = vitcl.convert_to_lpa(vt.VisionTransformer(**SMALL)).eval()
    torch.manual_seed(1)
    expected = fisher_by_loop(model, IMAGES)
    loader = [*DataLoader(TensorDataset(IMAGES, torch.zeros(5)), 2)]
    torch.manual_seed(1)
    assert_close(vitcl.fisher_information(model, loader), expected)


def test_ewc_follows_a_growing_head_through_saving_and_a_second_task():
    model, ewc = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), vitcl.EWC()
    ewc.consolidate(model, {name: torch.ones_like(weight) for name, weight in model.named_parameters()})
    old, model[1] = model[1], nn.Linear(4, 5)
    model[1].weight.data[:2], model[1].bias.data[:2] = old.weight + 1, old.bias
    (loaded := vitcl.EWC()).load_state_dict(ewc.state_dict())
    assert loaded.penalty(model).item() == pytest.approx(8 / 2)

    loaded.consolidate(model, {name: torch.full_like(weight, 2) for name, weight in model.named_parameters()})
    model[1].bias.data += 1
    assert loaded.penalty(model).item() == pytest.approx((2 * 3 + 3 * 2) / 2)
    model[1] = nn.Linear(4, 1)
    with pytest.raises(ValueError, match=r"anchored '1.weight' as \[5, 4\], and the module has \[1, 4\]"):
        loaded.penalty(model)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"qk_norm": True, "init_values": 1.0},
        {"scale_attn_norm": True, "scale_mlp_norm": True},
        {"block_fn": vt.ResPostBlock, "init_values": 1.0},
        {"block_fn": vt.ParallelScalingBlock},
        {"block_fn": vt.ParallelThingsBlock},
    ],
)
def test_a_tab_is_the_block_with_every_token_masked_from_all_but_g(options):
    block, (f, g) = vt.VisionTransformer(**SMALL | options).blocks[0].double(), torch.randn(2, 3, 7, 16).double()
    for weight in block.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    for other in (g, g[:, :3]):
        mask = torch.zeros(1, 7 + other.shape[1]).double().index_fill(1, torch.arange(7), -torch.inf)
        assert_close(vitcl.TAB(block)(f, other), block(torch.cat([f, other], dim=1), attn_mask=mask)[:, :7])
    assert_close(vitcl.TAB(block)(f), block(f))


def test_a_tab_on_an_lpa_block_is_the_equation():
    block, (f, g) = convit().blocks[0], torch.randn(2, 3, 16, 16)
    layer, (ours, theirs) = block.attn, map(block.norm1, (f, g))
    scores = layer.split(layer.q(ours)) @ layer.split(layer.k(theirs)).mT * layer.scale * layer.lam[:, None, None]
    maps = (scores + torch.einsum("hc,ijc->hij", layer.position, vitcl.quadratic_encoding((4, 4)))).softmax(-1)
    assert_close(vitcl.TAB(block)(f, g), block.finish(f, layer.merge(maps @ layer.split(layer.v(theirs)))))
    assert_close(vitcl.TAB(block).attention(f, g), maps)
    with pytest.raises(ValueError, match="scores positions"):
        vitcl.TAB(block)(f, g[:, :9])
    with pytest.raises(ValueError, match="Linear has none"):
        vitcl.TAB(nn.Linear(2, 2))


def test_two_phases_are_the_papers_equations():
    model = vitcl.TwoPhase(vit := vt.VisionTransformer(**SMALL)).eval()
    r, f = vit.forward_features(IMAGES), vit._pos_embed(vit.patch_embed(IMAGES))
    deep, shallow = model.tsbs[1].to_tab(r), model.tsbs[0].to_tab(model.tsbs[1].to_next(r))
    assert_close(model(IMAGES), vit.norm(PlainTAB(vit.blocks[1])(PlainTAB(vit.blocks[0])(f, shallow), deep))[:, 0])


@pytest.mark.parametrize(
    "network",
    [
        convit,
        lambda: vitcl.convert_to_lpa(vt.VisionTransformer(**SMALL, reg_tokens=2)),
        lambda: vt.VisionTransformer(**SMALL, qk_norm=True, class_token=False, global_pool="avg"),
    ],
)
def test_two_phases_train_only_the_tsbs_of_any_such_network_and_ewc_protects_them(network):
    model, ewc = nn.Sequential(vitcl.TwoPhase(network()), nn.Linear(16, 3)).train(), vitcl.EWC()
    model(IMAGES).square().sum().backward()
    trained = {name for name, weight in model[0].named_parameters() if weight.grad is not None and weight.grad.any()}
    assert trained == {"tsbs.0.to_tab.weight", "tsbs.1.to_tab.weight", "tsbs.1.to_next.weight"}
    ewc.consolidate(model, [(IMAGES, None)])
    model[0].tsbs[1].to_tab.weight.data += 1
    assert ewc.penalty(model) > 0 and not model[0].network.training


def test_timms_convit_is_measured_as_it_measures_itself():
    model = timm.models.convit.ConVit(**SMALL | {"depth": 3, "embed_dim": 4}, local_up_to_layer=2).eval()
    tokens, expected = model.patch_embed(IMAGES) + model.pos_embed, []
    model(IMAGES)  # which makes its table of distances
    for block in model.blocks[:2]:
        expected.append(block.attn.get_attention_map(block.norm1(tokens)))
        tokens = block(tokens)
    assert_close((found := vitcl.measure_nonlocality(model, IMAGES))[:2], torch.stack(expected))

    with vitcl.attention_maps(model) as maps:
        model(IMAGES)
    first, second, last = (layer.mean(1) for layer in maps)
    heat = nn.functional.normalize((last[:, :1, 1:] @ second @ first)[:, 0], p=1)
    assert found.shape == (3, 4)
    assert_close(vitcl.attention_rollout(model, IMAGES).flatten(1), heat)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cait_xxs24_224", "Cait.*TalkingHeadAttn"),
        ("swin_tiny_patch4_window7_224", "SwinTransformer"),
        ("xcit_nano_12_p16_224", "Xcit"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(name, words):
    with torch.device("meta"):
        model = timm.create_model(name)
    for measure in (vitcl.measure_nonlocality, vitcl.attention_rollout):
        with pytest.raises(ValueError, match=words):
            measure(model, torch.zeros(1, 3, 224, 224))


@pytest.mark.parametrize(("network", "tokens"), [(convit, 0), (lambda: vt.VisionTransformer(**SMALL), 1)])
def test_recorded_maps_give_the_measured_nonlocality_with_a_gradient(network, tokens):
    plain = (model := network().eval())(IMAGES)
    with vitcl.attention_maps(model) as maps:
        assert_close(model(IMAGES), plain)
    model(IMAGES)
    found = torch.stack([vitcl.nonlocality(layer, tokens=tokens).mean(0) for layer in maps])
    assert_close(found, vitcl.measure_nonlocality(model, IMAGES))
    assert torch.autograd.grad(found.sum(), next(model.blocks[0].attn.parameters()))[0].any()


def test_layers_with_and_without_a_class_token_can_share_a_penalty():
    model = timm.models.convit.ConVit(**SMALL | {"embed_dim": 4}, local_up_to_layer=1).eval()
    with vitcl.attention_maps(model) as maps:
        model(IMAGES)
    found = torch.stack([vitcl.nonlocality(layer, tokens=None).mean(0) for layer in maps])
    assert_close(found, vitcl.measure_nonlocality(model, IMAGES))


def test_usual_mistakes_are_named():
    vit, ewc, labels = vt.VisionTransformer(**SMALL), vitcl.EWC(), torch.zeros(5)
    ewc.consolidate(vit, IMAGES)
    for words, mistake in (
        ("Most of the module's", lambda: ewc.penalty(vt.VisionTransformer(**SMALL | {"embed_dim": 32}))),
        ("Give a DataLoader", lambda: ewc.consolidate(vit, TensorDataset(IMAGES, labels))),
        ("Give a DataLoader", lambda: ewc.consolidate(vit, (IMAGES, labels))),
        ("Give a DataLoader", lambda: ewc.consolidate(vit, [{"image": IMAGES}])),
        ("one block", lambda: vitcl.TAB(vit)),
        ("maps of one layer", lambda: vitcl.nonlocality([IMAGES])),
        ("runs its blocks twice", lambda: vitcl.measure_nonlocality(vitcl.TwoPhase(vit), IMAGES)),
    ):
        with pytest.raises(ValueError, match=words):
            mistake()
