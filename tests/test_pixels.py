"""Pixels as a person sees them. The deep files are written byte by byte, from the formats' specifications."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, tiny_run
from PIL import Image, ImageCms

import vitcl
from vitcl.data.checking import readable
from vitcl.data.imageset import ImageSet
from vitcl.data.pixels import Rendering, to_rgb

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP.T, 255 - RAMP])


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def deep_png(values, transparent=None):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = np.atleast_3d(values).shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0))
    key = b"" if transparent is None else chunk(b"tRNS", np.array(transparent, ">u2").tobytes())
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + header + key + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def deep_tiff(values, kind="<u2", deflate=False):
    height, width, channels = np.atleast_3d(values).shape
    order, data = kind[0], values.astype(kind).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 8 * int(kind[2]), 259: 8 if deflate else 1, 262: 1 + (channels > 1)}
    tags |= {273: 8 + 2 + 12 * 9 + 4, 277: channels, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9) + entries + bytes(4) + data


def at(bits, values):
    return np.rint(values * ((2**bits - 1) / 255))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(
    "write",
    [
        deep_png,
        deep_tiff,
        lambda values: deep_tiff(values, ">u2"),
        lambda values: deep_tiff(values, deflate=True),
        lambda values: values.astype(np.uint16),
    ],
)
@pytest.mark.parametrize("twin", [RAMP, COLOURS], ids=["grey", "colour"])
def test_a_deep_image_equals_its_8_bit_twin_or_the_setting_is_named(twin, write, bits):
    picture = write(at(bits, twin))
    assert (np.asarray(to_rgb(picture, None, Rendering(bits))) == np.atleast_3d(twin)).all()
    images = ImageSet.from_names([picture], "a")
    if bits == 16:
        assert (np.asarray(to_rgb(picture)) == np.atleast_3d(twin)).all() and readable([images])[1] == []
    else:
        with pytest.raises(vitcl.DataError, match=f"bit_depth={bits} "):
            readable([images], skip=True)


@pytest.mark.parametrize(
    ("picture", "bits"),
    [
        (deep_tiff(at(32, RAMP), "<u4"), 32),
        (encoded(Image.fromarray(at(24, RAMP).astype(np.int32)), "TIFF"), 24),
        (encoded(Image.fromarray(RAMP.astype(np.float32)), "TIFF"), 8),
        (encoded(Image.fromarray(at(12, RAMP).astype(np.float32)), "TIFF"), 12),
    ],
    ids=["uint32", "int32", "float-255", "float-4095"],
)
def test_32_bit_and_float_tiffs(picture, bits):
    with pytest.raises(vitcl.DataError, match=f"set bit_depth={bits}$"):
        to_rgb(picture)
    assert (np.asarray(to_rgb(picture, None, Rendering(bits)))[..., 0] == RAMP).all()


def test_one_dark_frame_among_bright_ones_is_only_named():
    (images,), (note,) = readable([ImageSet.from_names([deep_png(257 * RAMP), deep_png(RAMP)], "ab")])
    assert len(images) == 2 and "1 of the 2 16-bit images" in note


def test_opacity_keeps_its_own_depth():
    picture = deep_png(np.dstack([at(12, COLOURS), np.full((16, 16), 65535)]))
    assert (np.asarray(to_rgb(picture, None, Rendering(12))) == COLOURS).all()
    with pytest.raises(vitcl.DataError, match="bit_depth=12"):
        readable([ImageSet.from_names([picture], "a")])


def test_a_16_bit_transparent_colour_is_exactly_that_value():
    values = np.array([[20_000, 20_001, 0]])
    for picture in (deep_png(values, 20_000), deep_png(np.dstack([values] * 3), [20_000] * 3)):
        assert np.asarray(to_rgb(picture))[0, :, 0].tolist() == [255, 78, 0]


def test_a_deep_image_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = Image.fromarray((257 * RAMP[:4]).astype(np.uint16)).transpose(Image.Transpose.ROTATE_90)
    for kind in ("PNG", "TIFF"):
        assert (np.asarray(to_rgb(encoded(lying, kind, exif=exif)))[..., 0] == RAMP[:4]).all()


@pytest.mark.parametrize("mode", ["L", "RGBA", "I;16"])
def test_an_uncompressed_tiff_on_its_side(mode):
    values = RAMP[:4].astype(np.uint16) * 257 if mode == "I;16" else RAMP[:4].astype(np.uint8)
    image = Image.fromarray(values) if mode == "I;16" else Image.fromarray(values).convert(mode)
    image.transpose(Image.Transpose.ROTATE_90).save("1.tif", tiffinfo={274: 6})
    assert (np.asarray(to_rgb(Path("1.tif")))[..., 0] == RAMP[:4]).all()


def test_a_deep_tiff_whose_zero_is_white():
    file = deep_tiff(257 * RAMP).replace(struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0))
    assert (np.asarray(to_rgb(file))[..., 0] == 255 - RAMP).all()


def swapped_profile():
    """sRGB with its red and blue primaries exchanged, so that the right answer is known exactly."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "JPEG"), ("RGB", "HEIF")]
)
def test_a_colour_profile_is_applied(mode, kind):
    image = Image.new("RGB", (16, 16), (204, 102, 0)).convert(mode)
    file = encoded(image, kind, icc_profile=swapped_profile(), quality=95)
    assert np.abs(np.asarray(to_rgb(file)) - [0, 102, 204]).max() <= 4
    assert np.abs(np.asarray(to_rgb(file, None, Rendering(colours="plain"))) - [204, 102, 0]).max() <= 4


def test_a_large_or_damaged_profile_is_ignored():
    assert to_rgb(encoded(Image.new("RGB", (2, 2), "teal"), icc_profile=bytes(1_500_000))).getpixel((0, 0)) == (
        0,
        128,
        128,
    )


@pytest.mark.parametrize("inks", [[0], [255], [128], [0, 255], [128, 255]])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_artwork_of_any_grey_stays_visible(inks, mode):
    image = Image.new("RGBA", (8, 8))
    for column, ink in enumerate(inks, 1):
        image.paste((ink, ink, ink, 255), (column, 2, column + 1, 6))
    ground, *shown = np.asarray(to_rgb(encoded(image.convert(mode))), int)[3, : len(inks) + 1, 0]
    assert shown == inks and min(abs(ground - ink) for ink in inks) > 100


@pytest.mark.parametrize(("name", "kind"), [("a.HEIC", "HEIF"), ("a.MPO", "MPO"), ("a.jp2", "JPEG2000"), ("a", "WEBP")])
def test_a_phones_formats(name, kind):
    Path(name).write_bytes(encoded(Image.new("RGB", (16, 16), "teal"), kind))
    assert np.abs(np.asarray(to_rgb(Path(name))) - [0, 128, 128]).max() <= 4


def test_a_raw_files_preview_is_not_taken_for_the_photo():
    Path("a.dng").write_bytes(encoded(Image.new("RGB", (2, 2)), "TIFF"))
    with pytest.raises(vitcl.DataError, match="raw file"):
        to_rgb(Path("a.dng"))


# It reads VmHWM, because ru_maxrss would start from the peak of the process that runs the tests.
PEAK = """
from pathlib import Path
from vitcl.data.checking import readable
from vitcl.data.imageset import ImageSet
(images,), _ = readable([ImageSet.from_names([Path("large.png")] * 4, "abab")])
print(len(images), int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_four_huge_transparent_images_are_read_in_bounded_memory():
    script = (
        "from PIL import Image; Image.new('RGBA', (10_900, 10_900), (9, 9, 9, 99)).save('large.png', compress_level=1)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    count, megabytes = subprocess.run([sys.executable, "-c", PEAK], check=True, capture_output=True).stdout.split()
    assert int(count) == 4 and int(megabytes) < 3 * 475, "each takes 475 MB once it is decoded"


def wide_photos(root, grey=120):
    """Grey photos whose only colour is at their left edge."""
    for (name, colour), index in ((pair, i) for pair in {"red": "red", "blue": "blue"}.items() for i in range(5)):
        image = Image.new("RGB", (96, 24), (grey + index,) * 3)
        image.paste(colour, (0, 0, 20, 24))
        Path(root, name).mkdir(parents=True, exist_ok=True)
        image.save(Path(root, name, f"{index}.png"))
    return root


@pytest.mark.parametrize(("given", "accuracy"), [({}, 100), ({"fit": "crop"}, 50)])
def test_a_new_model_sees_the_whole_photo_and_a_saved_one_keeps_its_choice(given, accuracy, tiny_settings):
    vitcl.Learner(**tiny_settings("nearest-mean"), **given).learn(wide_photos("wide")).save("model")
    assert vitcl.Learner.load("model").evaluate(wide_photos("new", 130)).accuracy == accuracy
    with pytest.raises(vitcl.SettingsError, match="part of the saved model"):
        vitcl.Learner.load("model", fit="whole" if given else "crop")


def test_benchmarks_keep_their_crop_and_runs_on_photos_do_not():
    tiny_run("digits"), tiny_run("photos", data=wide_photos("wide"), classes=2)
    squashes = [vitcl.Learner.load(f"{run}/model").method.preprocessing.squash for run in ("digits", "photos")]
    assert squashes == [False, True]


def test_a_format_1_model_sees_images_as_it_was_taught_even_after_saving_again():
    white = Image.new("RGBA", (24, 8), (255, 255, 255, 0))
    white.paste((255, 255, 255, 255), (10, 2, 14, 6))
    white.paste((0, 0, 0, 255), (0, 0, 3, 1))  # beyond the crop
    learner = vitcl.Learner.load(FIXTURES / "format-1/models/icarl", device="cpu")
    learner.save("again")
    for model in (learner, vitcl.Learner.load("again", device="cpu")):
        assert model.predict(white, top=4) == model.predict(Image.new("RGB", (8, 8), "white"), top=4)
        assert model.method.memory.preprocessing == model.method.preprocessing


def test_bit_depth_is_kept_by_the_model_and_can_be_given_later(cli, tiny_settings):
    for name, values in {"across": RAMP, "down": RAMP.T}.items():
        for folder, content in {
            "deep": deep_png(at(12, values)),
            "twin": encoded(Image.fromarray(values.astype("u1"))),
        }.items():
            Path(folder, name).mkdir(parents=True)
            Path(folder, name, "1.png").write_bytes(content)
    settings = tiny_settings("nearest-mean")
    vitcl.Learner(**settings).learn("twin").save("shallow")
    vitcl.Learner(**settings, bit_depth=12).learn("deep").save("model")
    expected = [found.top for found in vitcl.Learner.load("shallow").predict("twin")]
    for learner in (vitcl.Learner.load("model"), vitcl.Learner.load("shallow", bit_depth=12)):
        assert [found.top for found in learner.predict("deep")] == expected
    assert cli("predict", "shallow", "deep").stderr.count("bit_depth=12") == 1
    assert "bit_depth=12" in cli("learn", "shallow", "deep").stderr
