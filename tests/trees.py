"""Small data sets, written from a description of their files, and what vitcl reads from them."""

import io
import json
import re
import shlex
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import vitcl
from vitcl.config import parse_pairs
from vitcl.data.sources import ReadingSettings, open_source, require_used

IMAGES = (".png", ".jpg", ".JPEG", ".dng", "")


def png(seed):
    """An image that no other seed gives."""
    pixels = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def expand(pattern):
    """The names that a shell would make of `a/{b,c}/{1,2}.png`."""
    parts = re.split(r"\{(.*?)\}", pattern)
    return map("".join, product(*(part.split(",") if at % 2 else [part] for at, part in enumerate(parts))))


def tree(patterns, files=None, root="data"):
    """Write an image, or a word, for each name in `patterns`, and the `files` with their content."""
    made = {name: png(name) if Path(name).suffix in IMAGES else b"word" for p in patterns.split() for name in expand(p)}
    for name, content in (made | (files or {})).items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def parquet(labels, names=("owl", "wren"), seed="", **columns):
    images = [{"bytes": png((seed, row)), "path": None} for row in range(len(labels))]
    features = {"label": {"_type": "ClassLabel", "names": names}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"image": images, "label": labels, **columns}, metadata=metadata), file := io.BytesIO())
    return file.getvalue()


def read(data="data", known=(), **settings):
    reading = ReadingSettings.resolve(settings)
    source = open_source(data, settings=reading, known=known)
    require_used(reading, [source])
    return source


def counts(source):
    """As in "owl:2 wren:2 | owl:1", for the training and then the test images."""
    sets = [images for images in (source.train, source.test) if images is not None]
    return " | ".join(" ".join(f"{n}:{c}" for n, c in zip(s.classes, s.counts, strict=True) if c) for s in sets)


def told(source):
    return "\n".join(source.all_notes)


def refusal(data="data", **settings):
    with pytest.raises(vitcl.DataError) as refused:
        read(data, **settings).for_training  # noqa: B018
    return str(refused.value)


def readings(message, data="data", **given):
    """What each line of a refusal's advice gives, when its words pass through a shell."""
    lines = [line.partition("  gives ")[0].strip() for line in message.splitlines() if "  gives " in line]
    return {line: read(data, **given | parse_pairs(shlex.split(line))) for line in lines}


def following(advice, message):
    """The source that the first line of advice with this setting gives."""
    return next(source for line, source in readings(message).items() if f"{advice}=" in line)
