import io
import struct
import unicodedata
import zlib

import numpy as np
import pytest
import torch
from helpers import tiny_learner, tiny_run, write_classes
from PIL import Image

import vitcl
from vitcl.data.decoding import Preprocessing
from vitcl.data.pixels import to_rgb
from vitcl.data.sources import open_source

ORANGE = (230, 120, 20)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_litter_is_never_a_class_or_an_image(tmp_path):
    root = write_classes(tmp_path / "birds", ["owl", "wren", ".ipynb_checkpoints", "__MACOSX", "owl/.thumbs"], count=2)
    for name in ("owl/._a.jpg", "owl/.DS_Store", "owl/Thumbs.db", "owl/README.md", "README.md", ".DS_Store"):
        (root / name).write_bytes(b"litter")
    (root / "owl/loop").symlink_to(root / "owl")
    train = open_source(root).train
    assert train.classes == ("owl", "wren") and train.counts.tolist() == [2, 2]


def test_every_format_and_size_is_read(tmp_path):
    kinds = {"a.JPG": "JPEG", "b.jpeg": "JPEG", "c.jfif": "JPEG", "d.webp": "WEBP", "e.tif": "TIFF", "f.bmp": "BMP"}
    (folder := tmp_path / "fruit" / "orange" / "deep" / "er").mkdir(parents=True)
    for index, (name, kind) in enumerate((kinds | {"png.jpg": "PNG"}).items()):
        (folder / name).write_bytes(encoded(Image.new("RGB", (1 + 90 * index, 50), ORANGE), kind))
    pixels = np.stack([Preprocessing(8, 8).decode(file) for file in open_source("fruit").train.pictures])
    assert pixels.shape == (7, 8, 8, 3) and np.abs(pixels - np.array(ORANGE)).max() <= 4


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("RGB", (8, 8), ORANGE).convert("CMYK"), "JPEG", ORANGE),
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (8, 8), ORANGE).quantize(), "PNG", ORANGE),
        (Image.new("RGBA", (8, 8), (*ORANGE, 255)), "PNG", ORANGE),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("F", (8, 8), 0.5), "TIFF", (128, 128, 128)),
    ],
)
def test_every_mode_becomes_the_right_rgb(image, kind, colour):
    assert np.abs(np.asarray(to_rgb(encoded(image, kind))) - np.array(colour)).max() <= 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_ramp_is_still_a_ramp(kind):
    ramp = Image.fromarray((257 * np.arange(256, dtype=np.uint16))[None])
    assert np.asarray(to_rgb(encoded(ramp, kind)))[0, :, 0].tolist() == list(range(256))


def test_exif_orientation_is_applied():
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 8, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = encoded(upright.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)
    assert np.array_equal(to_rgb(lying), upright) and np.array_equal(to_rgb(Image.open(io.BytesIO(lying))), upright)


def test_arrays_of_every_layout_agree():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
    for form in (pixels, pixels / 255, pixels.astype(int), torch.tensor(pixels).permute(2, 0, 1) / 255):
        assert np.array_equal(to_rgb(form), pixels)
    for bad in (pixels / 127 - 1, pixels.astype(float), np.full((4, 4), np.nan), np.zeros((5, 5, 5)), "text"):
        with pytest.raises(vitcl.DataError):
            to_rgb(bad)


def test_all_broken_files_are_listed_before_training_and_a_setting_skips_them(tmp_path):
    write_classes("birds/train", ["owl", "wren"], size=(64, 64), suffix=".jpg")
    write_classes("birds/test", ["owl", "wren"])
    half, empty = tmp_path / "birds/train/owl/0.jpg", tmp_path / "birds/test/wren/empty.png"
    half.write_bytes(half.read_bytes()[: half.stat().st_size * 2 // 3])
    empty.touch()
    with pytest.raises(vitcl.DataError, match=r"(?s)owl.0\.jpg.*truncated.*empty\.png.*skip_unreadable"):
        tiny_run(data="birds", classes=2)
    assert not (tmp_path / "run").exists()

    result = tiny_run(data="birds", classes=2, skip_unreadable=True)
    assert (result.train_counts, result.test_counts, len(result.notes)) == ([7], [8], 2)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png = bytearray(encoded(Image.new("L", (1, 1)), "PNG"))  # it holds one pixel, so decoding it would fail otherwise
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(vitcl.DataError, match="more than 120,000,000 pixels"):
        to_rgb(bytes(png))


@pytest.mark.parametrize(("train", "test"), [("Train", "val"), ("train", "valid"), ("TRAIN", "Test"), ("train", None)])
def test_splits_are_found(train, test):
    write_classes(f"birds/{train}", ["owl", "wren"], count=3)
    if test:
        write_classes(f"birds/{test}", ["owl", "wren"], count=1)
    source = open_source("birds")
    assert (
        source.train.classes == ("owl", "wren") and len(source.train) == 6 and len(source.test or ()) == 2 * bool(test)
    )


def test_a_class_named_train_is_not_a_split():
    assert open_source(write_classes("vehicles", ["bus", "train", "test"])).train.classes == ("bus", "test", "train")
    write_classes("vehicles/train", ["steam"])
    assert open_source("vehicles").train.counts.tolist() == [4, 4, 8]


def test_a_bad_image_in_memory_is_named_by_its_place_in_what_was_given():
    images = [np.full((8, 8, 3), row, np.uint8) for row in range(40)]
    images[37] = np.full((8, 8, 3), np.nan)
    with pytest.raises(vitcl.DataError, match="the image at index 37:"):
        tiny_run(data=(images, [row % 4 for row in range(40)]))


def test_a_damaged_image_that_pillow_has_opened_is_reported_like_a_file():
    Image.effect_noise((64, 64), 50).save(file := io.BytesIO(), "JPEG")
    with pytest.raises(vitcl.DataError, match="truncated"):
        to_rgb(Image.open(io.BytesIO(file.getvalue()[:1000])))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere", "does not exist"),
        ("cifar10", "Did you mean 'cifar100'"),
        ("birds/owl", "no class folders"),
        ("birds/owl/0.png", "single file"),
    ],
)
def test_a_path_that_is_not_data_is_explained(path, message):
    write_classes("birds", ["owl"])
    with pytest.raises(vitcl.DataError, match=message):
        open_source(path)


def test_a_name_is_the_same_class_however_it_is_composed():
    learner = tiny_learner().learn(write_classes("mac", [unicodedata.normalize("NFD", "café"), "007", "snowy owl"]))
    learner.learn(write_classes("linux", ["café", "7"]), labels="verbatim")
    assert learner.tasks == [["007", "café", "snowy owl"], ["7"]]
