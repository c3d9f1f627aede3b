"""Pretrained backbones, against transformers and timm."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import assert_identical, real_backbone, write_classes
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image

import vitcl
from vitcl.models import checkpoints
from vitcl.models.backbone import Backbone, plain_blocks
from vitcl.models.checkpoints import write_toy_checkpoint

CPU = torch.device("cpu")
PHOTO = Image.fromarray(load_sample_image("china.jpg")[:400, :600])  # timm rounds an odd margin the other way


def prepared(backbone):
    return backbone.preprocessing(torch.tensor(backbone.preprocessing.decode(PHOTO)).permute(2, 0, 1)[None])


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
@torch.no_grad()
@pytest.mark.slow
def test_real_weights_and_preprocessing_match_transformers(name):
    backbone = real_backbone(name)
    inputs = prepared(backbone)
    theirs = transformers.AutoImageProcessor.from_pretrained(backbone.folder)(PHOTO, return_tensors="pt").pixel_values
    assert inputs.shape == theirs.shape == (1, 3, 224, 224)
    assert (inputs - theirs).abs().mean() < 0.01  # two implementations of the same filter
    expected = transformers.AutoModel.from_pretrained(backbone.folder).eval()(inputs).last_hidden_state
    torch.testing.assert_close(backbone.network(CPU).forward_features(inputs), expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_the_small_scale_differs_from_transformers_only_by_antialiased_positions():
    backbone = real_backbone("facebook/dinov2-small", 112)
    oracle = transformers.AutoModel.from_pretrained(backbone.folder).eval()
    token, grid = oracle.embeddings.position_embeddings.split([1, 37 * 37], 1)
    grid = torch.nn.functional.interpolate(grid.mT.unflatten(2, (37, 37)), 8, mode="bicubic", antialias=True)
    oracle.embeddings.position_embeddings.data = torch.cat([token, grid.flatten(2).mT], 1)
    inputs = prepared(backbone)
    expected = oracle(inputs).last_hidden_state
    torch.testing.assert_close(backbone.network(CPU).forward_features(inputs), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("size", [16, 24, 27])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("ViT", {"intermediate_size": 50}), ("ViT", {"qkv_bias": False}), ("Dinov2", {"use_swiglu_ffn": True})],
)
@torch.no_grad()
def test_a_transformers_folder_at_any_size(tmp_path, kind, options, size):
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 16, "patch_size": 4}
    torch.manual_seed(0)
    oracle = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**shape, **options)).eval()
    for parameter in oracle.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    oracle.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16}')
    inputs = torch.randn(2, 3, size, size)
    expected = oracle(inputs, **({"interpolate_pos_encoding": True} if kind == "ViT" else {})).last_hidden_state
    ours = Backbone.open(str(tmp_path), size).network(CPU).forward_features(inputs)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_timm_name_is_fetched_from_its_repository_and_prepared_as_timm_does(tmp_path, monkeypatch):
    name, asked = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", []
    oracle = timm.create_model(name).eval()
    save_file(oracle.state_dict(), tmp_path / "model.safetensors")
    timm.models._hub.save_config_for_hf(oracle, tmp_path / "config.json")
    monkeypatch.setattr(checkpoints, "_download", lambda repository, *_: asked.append(repository) or tmp_path)
    backbone = Backbone.open(name)
    assert asked == [f"timm/{name}"]
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(oracle))(PHOTO)[None]
    assert (prepared(backbone) - theirs).abs().mean() < 0.01
    torch.testing.assert_close(backbone.network(CPU)(theirs), oracle.forward_features(theirs)[:, 0])


def test_a_mean_and_deviation_of_one_half_hold_in_training_and_in_prediction(tmp_path):
    toy, seen = write_toy_checkpoint(tmp_path / "toy"), []
    images = [np.full((20, 30, 3), value, np.uint8) for value in (0, 255)]
    layer = Backbone.open(toy).network(CPU).patch_embed
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1).mean(1).tolist())):
        vitcl.Learner("nearest-mean", backbone=toy, device="cpu").learn((images, "ab")).save(tmp_path / "model")
        vitcl.Learner.load(tmp_path / "model", device="cpu").predict(images)
    assert seen == [[-1, 1], [-1, 1]]


@pytest.mark.slow
def test_unreachable_weights_say_how_to_supply_them(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "vitcl", "run", "method=ranpac", f"--out={tmp_path / 'run'}"]
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "hf download facebook/dinov2-small" in done.stderr and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "missing, damaged"),
        ("model.safetensors", "half a file", "missing, damaged"),
        ("config.json", None, "Cannot read"),
        ("config.json", "[1", "Cannot read"),
        ("config.json", '{"model_type": "resnet"}', "'resnet' model"),
        ("config.json", '{"model_type": "vit"}', "preprocessor_config.json"),
        ("config.json", '{"architecture": "vit_tiny_patch16_224"}', "how to prepare"),
    ],
)
def test_a_broken_folder_is_refused(tmp_path, file, content, message):
    toy = write_toy_checkpoint(tmp_path)
    (tmp_path / file).unlink() if content is None else (tmp_path / file).write_text(content)
    with pytest.raises(vitcl.SettingsError, match=message):
        vitcl.Learner("ranpac", backbone=toy)


@pytest.mark.parametrize("change", [{"depth": 3}, {"embed_dim": 24}])
def test_weights_that_do_not_fill_the_network_are_never_completed_at_random(tmp_path, change):
    toy, config = write_toy_checkpoint(tmp_path), json.loads((tmp_path / "config.json").read_text())
    config["model_args"] |= change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(vitcl.SettingsError, match="do not fit"):
        Backbone.open(toy).network(CPU)


@pytest.mark.parametrize("name", ["convit", "./no/such/folder", "vit_tiny_patch16_224.no_such_tag", "a b"])
def test_a_name_that_is_nothing(name):
    with pytest.raises(vitcl.SettingsError, match="is not a folder"):
        vitcl.Learner("nearest-mean", backbone=name)


def test_an_image_smaller_than_a_patch(tmp_path):
    with pytest.raises(vitcl.SettingsError, match="4-pixel patches"):
        Backbone.open(write_toy_checkpoint(tmp_path), 3)


def test_blocks_with_normalised_keys_are_not_taken_for_plain_ones():
    with pytest.raises(vitcl.SettingsError, match="plain ViT"):
        plain_blocks(timm.models.VisionTransformer(16, 4, embed_dim=12, depth=1, num_heads=2, qk_norm=True))


def tiny_transformer(folder, kind="ViT", head="Model", **options):
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 16, "patch_size": 4}
    model = getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**shape, **options)).eval()
    for parameter in model.parameters():
        parameter.data.add_(0.3 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16}')
    return model.base_model


def store_as(folder, name):
    """Put the folder's weights into the file `name`, or into two shards that it lists."""
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    stem = name.removesuffix(".index.json")
    places = {key: name if stem == name else f"{row % 2}-{stem}" for row, key in enumerate(tensors)}
    for file in set(places.values()):
        part = {key: tensor for key, tensor in tensors.items() if places[key] == file}
        (torch.save if stem.endswith(".bin") else save_file)(part, folder / file)
    if stem != name:
        (folder / name).write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize(
    ("kind", "options", "size"),
    [
        *(("ViT", {"hidden_act": name}, 16) for name in ("gelu_pytorch_tanh", "gelu_new", "quick_gelu", "relu")),
        *(("Dinov2WithRegisters", {"num_register_tokens": 3}, size) for size in (12, 16, 24)),
        ("Dinov2WithRegisters", {"num_register_tokens": 0}, 24),
        ("Dinov2WithRegisters", {"head": "ForImageClassification"}, 16),
    ],
)
@torch.no_grad()
def test_other_activations_and_registers_match_transformers(tmp_path, kind, options, size):
    oracle, inputs = tiny_transformer(tmp_path, kind, **options), torch.randn(2, 3, size, size)
    ours = Backbone.open(str(tmp_path), size).network(CPU).forward_features(inputs)
    torch.testing.assert_close(ours, oracle(inputs).last_hidden_state, atol=5e-5, rtol=1e-5)


@pytest.mark.parametrize("method", ["ranpac", "fcl-vit"])
def test_a_backbone_with_registers_learns_and_explains(tmp_path, method):
    tiny_transformer(tmp_path / "vit", "Dinov2WithRegisters")
    learner = vitcl.Learner(method, backbone="vit", random_features=32).learn(write_classes("birds", "ab"))
    assert len(list(learner.predict_each("birds/a", explain=tmp_path / "maps"))) == 4


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model.bin.index.json", "model.safetensors.index.json"])
@pytest.mark.parametrize("write", [write_toy_checkpoint, tiny_transformer])
def test_bin_and_sharded_weights_give_the_same_network(tmp_path, write, name):
    write(tmp_path)
    whole = Backbone.open(str(tmp_path))
    assert whole.sha256 == hashlib.sha256((tmp_path / "model.safetensors").read_bytes()).hexdigest()
    assert whole.identity == hashlib.sha256(whole.sha256.encode() + (tmp_path / "config.json").read_bytes()).hexdigest()
    expected = whole.network(CPU).state_dict()
    store_as(tmp_path, name)
    other = Backbone.open(str(tmp_path))
    assert other.identity != whole.identity
    assert_identical(other.network(CPU).state_dict(), expected)


def test_what_cannot_be_loaded_is_named(tmp_path):
    tiny_transformer(tmp_path, hidden_act="relu2")
    with pytest.raises(vitcl.SettingsError, match="hidden_act=relu2"):
        Backbone.open(str(tmp_path)).network(CPU)
    store_as(tmp_path, "pytorch_model.bin.index.json")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "1-pytorch_model.bin")
    with pytest.raises(vitcl.SettingsError, match="more than named tensors"):
        Backbone.open(str(tmp_path))
    (tmp_path / "0-pytorch_model.bin").unlink()
    with pytest.raises(vitcl.SettingsError, match=r"0-pytorch_model\.bin is missing"):
        Backbone.open(str(tmp_path))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub whose every repository is the folder `remote`. `failures` has the errors that files answer with."""
    failures, snapshot = {}, tmp_path / "snapshot"
    snapshot.mkdir()

    def download(repository, name, revision=None, local_files_only=False):
        if not (snapshot / name).exists():
            if local_files_only:
                raise errors.LocalEntryNotFoundError(name)
            if kind := failures.get(name):
                raise kind.__new__(kind)  # its arguments differ between versions of the client
            if not (tmp_path / "remote" / name).exists():
                raise errors.EntryNotFoundError(name)
            shutil.copy(tmp_path / "remote" / name, snapshot)
        return str(snapshot / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    tiny_transformer(tmp_path / "remote")
    return failures


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors.index.json"])
def test_bin_and_sharded_weights_are_downloaded(hub, tmp_path, name):
    store_as(tmp_path / "remote", name)
    assert Backbone.open("some/vit").identity == Backbone.open("remote").identity


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "is gated.*hf auth login"),
        (errors.RepositoryNotFoundError, "no such repository"),
        (errors.EntryNotFoundError, "it has no model.safetensors or"),
        (errors.LocalEntryNotFoundError, "Check the network"),
    ],
)
def test_a_failed_download_names_its_cause(hub, kind, message):
    hub["model.safetensors"] = kind
    with pytest.raises(vitcl.SettingsError, match=message):
        Backbone.open("some/vit")


@pytest.mark.parametrize("whole", [False, True], ids=["the tower", "with its text model"])
@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
@torch.no_grad()
def test_an_image_tower_and_its_preprocessing_match_transformers(tmp_path, kind, whole):
    shape = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 3}
    vision = shape | {"image_size": 16, "patch_size": 4}
    name, config = (kind, {"text_config": shape, "vision_config": vision}) if whole else (f"{kind}Vision", vision)
    oracle = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**config)).eval()
    for parameter in oracle.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    sizes = (
        {"size": {"shortest_edge": 16}, "crop_size": 16} if kind == "CLIP" else {"size": {"height": 16, "width": 16}}
    )
    processor = getattr(transformers, f"{kind}ImageProcessor")(**sizes)
    oracle.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)

    method = vitcl.Learner("nearest-mean", backbone=str(tmp_path), fit="crop", device="cpu").method
    theirs = processor(PHOTO, return_tensors="pt").pixel_values
    assert (prepared(method.backbone) - theirs).abs().mean() < 0.02
    expected = (oracle.vision_model if whole else oracle)(theirs).pooler_output
    torch.testing.assert_close(method.encoder()(theirs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_timms_convolutional_networks_serve_the_methods_that_only_read_features(tmp_path, name):
    oracle = timm.create_model(name).eval()
    (folder := tmp_path / "net").mkdir()
    save_file(oracle.state_dict(), folder / "model.safetensors")
    timm.models._hub.save_config_for_hf(oracle, folder / "config.json")
    learner = vitcl.Learner(backbone=str(folder), random_features=64, device="cpu").learn(write_classes("own", "ab"))
    assert [one.label for one in learner.predict("own")] == list("aaaabbbb")

    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(oracle))(PHOTO)[None]
    assert (prepared(learner.method.backbone) - theirs).abs().mean() < 0.02
    torch.testing.assert_close(
        learner.method.encoder()(theirs), oracle.forward_head(oracle.forward_features(theirs), True)
    )
    for settings in ({"method": "fcl-vit"}, {"method": "l2p"}, {"method": "layup"}, {"adapter": True}):
        with pytest.raises(vitcl.SettingsError, match="is not a plain ViT"):
            vitcl.Learner(backbone=str(folder), **settings)


@pytest.mark.slow
@torch.no_grad()
def test_a_real_resnet_matches_timm():
    backbone = real_backbone("resnet18.a1_in1k")
    oracle = timm.create_model(f"local-dir:{backbone.folder}", pretrained=True).eval()
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(oracle))(PHOTO)[None]
    shifted = (prepared(backbone).roll((-down, -right), (2, 3)) for down in (0, 1) for right in (0, 1))
    assert min((ours - theirs)[..., :-1, :-1].abs().mean() for ours in shifted) < 0.02  # its margins are odd
    assert backbone.dim == 512
    torch.testing.assert_close(oracle.fc(backbone.network(CPU)(theirs)), oracle(theirs))


def test_a_model_loads_its_own_commit_of_the_backbone_after_main_has_moved(tmp_path, monkeypatch):
    main = "a" * 40

    def download(repository, name, revision=None, local_files_only=False):
        if not (file := tmp_path / (revision or main) / name).exists():
            raise errors.EntryNotFoundError(name)
        return str(file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for commit in ("a" * 40, "b" * 40):
        tiny_transformer(tmp_path / commit)
    settings = {"backbone": "some/model", "image_size": 16, "device": "cpu"}
    learner = vitcl.Learner("nearest-mean", **settings).learn(write_classes("photos", "ab"), progress=False)
    learner.save("model")
    main = "b" * 40
    assert vitcl.Learner("nearest-mean", **settings).method.backbone.commit == main
    assert vitcl.Learner.load("model", device="cpu").predict("photos") == learner.predict("photos")


def test_a_model_refuses_its_weights_under_another_configuration(tmp_path):
    tiny_transformer(tmp_path / "weights")
    learner = vitcl.Learner("nearest-mean", backbone="weights", image_size=16, device="cpu")
    learner.learn(write_classes("photos", "ab"), progress=False).save("model")
    config = json.loads((file := tmp_path / "weights/config.json").read_text())
    file.write_text(json.dumps(config | {"num_attention_heads": 2}))
    with pytest.raises(vitcl.FolderError, match=r"another config\.json"):
        vitcl.Learner.load("model")
