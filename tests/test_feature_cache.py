"""The feature cache may change how long a run takes, and nothing else."""

import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

import vitcl
from vitcl.data.decoding import Preprocessing
from vitcl.data.imageset import ImageSet
from vitcl.system.devices import Runtime
from vitcl.training import cache
from vitcl.training.cache import Shelf, clear_shelf, features_dir, summarize_cache
from vitcl.training.features import Extractor, FeatureRows

CPU = Runtime(torch.device("cpu"))
IMAGES = ImageSet.from_names(list(np.random.RandomState(0).randint(256, size=(400, 8, 8, 3), dtype="u1")), [0] * 400)


@pytest.fixture(autouse=True)
def default_bound(monkeypatch):
    monkeypatch.delenv("VITCL_CACHE_GB", raising=False)


class Counter:
    """A backbone whose tokens are the image's rows of pixels."""

    def __init__(self):
        self.images, self.extractor = 0, Extractor("counter", "weights", Preprocessing(8, 8), self)

    def __call__(self, inputs):
        self.images += len(inputs)
        return {"tokens": inputs.flatten(1, 2), "pooled": inputs[:, 0, 0]}

    def rows(self, images=IMAGES, runtime=CPU, **changes):
        return FeatureRows(images, replace(self.extractor, **changes), "tokens", runtime)


def assert_right(rows):
    order = torch.randperm(len(rows.labels), generator=torch.Generator().manual_seed(0))
    pixels = torch.tensor(np.stack(IMAGES.pictures))[order].permute(0, 3, 1, 2)
    expected = Preprocessing(8, 8)(pixels).flatten(1, 2).half().float()
    assert torch.equal(torch.cat(list(rows.batches(order.split(50)))), expected)


def shards():
    return sorted(features_dir().glob("*/[!.]*.safetensors"))


def test_each_image_is_computed_once():
    counter = Counter()
    counter.rows(IMAGES.take([0, 1, 1, 0, 2]))
    assert counter.images == 3
    assert_right(counter.rows())
    assert_right(counter.rows())
    assert counter.images == 400


def test_other_weights_preprocessing_or_precision_are_other_entries():
    counter = Counter()
    counter.rows()
    counter.rows(identity="other weights")
    counter.rows(preprocessing=Preprocessing(8, 8, mean=(0.5,) * 3))
    counter.rows(runtime=replace(CPU, precision="bf16"))
    assert counter.images == 4 * 400 and len(summarize_cache()) == 4


def test_a_file_is_known_by_its_content(tmp_path):
    counter, path = Counter(), tmp_path / "a.bmp"
    Image.fromarray(IMAGES.pictures[1]).save(path)
    counter.rows(ImageSet.from_names([path], "a"))
    moved = ImageSet.from_names([path := path.rename(tmp_path / "b.bmp")], "a")
    counter.rows(moved)
    assert counter.images == 1
    Image.fromarray(IMAGES.pictures[0]).save(path)
    assert_right(counter.rows(moved))


@pytest.mark.parametrize("damage", ["delete", "truncate", "clear"])
def test_shards_lost_under_a_reader(damage):
    rows = Counter().rows()
    if damage == "clear":
        clear_shelf(summarize_cache()[0].name)
    else:
        shards()[0].unlink() if damage == "delete" else shards()[0].write_bytes(shards()[0].read_bytes()[:-9])
    assert_right(rows)
    assert_right(Counter().rows())
    assert summarize_cache()[0].images == 400


@pytest.mark.parametrize("when", ["before", "while reading"])
@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
@pytest.mark.parametrize("part", ["whole", "keys", "tokens", "tokens.crc", "one value"])
def test_an_overwritten_shard_is_noticed_and_cached_again(part, byte, when):
    counter = Counter()
    rows = counter.rows()
    shard = max(shards(), key=lambda path: path.stat().st_size)
    raw = shard.read_bytes()
    data = 8 + int.from_bytes(raw[:8], "little")
    spans = {name: [data + at for at in t.get("data_offsets", ())] for name, t in json.loads(raw[8:data]).items()}
    start, end = (spans | {"whole": (0, len(raw)), "one value": (spans["tokens"][1] - 2, spans["tokens"][1])})[part]
    shard.write_bytes(raw[:start] + byte * (end - start) + raw[end:])
    if when == "while reading":
        assert_right(rows)
    counter.images = 0
    assert_right(counter.rows())
    assert_right(counter.rows())
    assert counter.images == 128 and not shard.exists() and summarize_cache()[0].images == 400


@pytest.mark.parametrize("content", [None, b"", bytes(20_000), b"\xff" * 20_000], ids=["lost", "empty", "0", "0xFF"])
def test_the_index_is_built_again_from_the_shards(content):
    counter = Counter()
    counter.rows()
    (index,) = features_dir().glob("*/.index.sqlite")
    index.unlink() if content is None else index.write_bytes(content)
    assert_right(counter.rows())
    assert counter.images == 400


def test_a_lesson_opens_only_the_shards_that_hold_its_images(monkeypatch):
    Counter().rows()
    opened, safe_open = set(), cache.safe_open
    monkeypatch.setattr(cache, "safe_open", lambda path, kind: opened.add(path) or safe_open(path, kind))
    assert_right(Counter().rows(IMAGES.take([0, 1])))
    assert len(opened) == 1 < len(shards())


@pytest.mark.parametrize("by", ["eviction", "clearing"])
def test_shards_without_checksums_are_counted_and_removed_but_never_read_and_other_files_stay(by, monkeypatch):
    shelf, key, arrays = Shelf("shelf", "", "pooled"), bytes(16), {"pooled": np.ones((1, 5000), np.float16)}
    shelf.folder.mkdir(parents=True)
    save_file({"keys": np.zeros((1, 16), np.uint8), **arrays}, old := shelf.folder / f"{'a' * 32}.safetensors")
    mine = [shutil.copy(old, shelf.folder / name) for name in ("best.safetensors", ".partial-20260101-notes")]
    assert shelf.missing([key]) == [0] and shelf.get([key]) == {}
    assert summarize_cache()[0].size == old.stat().st_size
    monkeypatch.setenv("VITCL_CACHE_GB", "0.000015")
    shelf.put([key], arrays) if by == "eviction" else clear_shelf("shelf")
    assert not old.exists() and all(path.exists() for path in mine)


def test_a_task_larger_than_the_cache_keeps_the_part_that_fits(monkeypatch, capsys):
    monkeypatch.setenv("VITCL_CACHE_GB", "0.00012")
    Counter().rows(identity="older")
    counter = Counter()
    rows = counter.rows()
    assert "VITCL_CACHE_GB" in capsys.readouterr().err
    assert sum(path.stat().st_size for path in shards()) <= 120_000 and len(summarize_cache()) == 1
    counter.images = 0
    assert_right(rows)
    assert counter.images == 400 - 256


def test_no_cache_at_all(monkeypatch, tmp_path):
    monkeypatch.setenv("VITCL_CACHE_GB", "0")
    assert_right(Counter().rows())
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file")
    assert_right(Counter().rows())
    assert "not cached" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["lots", "-1", "nan", "inf"])
def test_a_bad_limit(monkeypatch, limit):
    monkeypatch.setenv("VITCL_CACHE_GB", limit)
    with pytest.raises(vitcl.SettingsError, match="VITCL_CACHE_GB"):
        Counter().rows()


def test_features_that_overflow_are_not_stored():
    with pytest.raises(vitcl.TrainingError, match="not finite"):
        Counter().rows(function=lambda inputs: Counter()(inputs * 1e6))
    assert not shards()


WRITER = """
import os, signal, sys
import numpy as np
from vitcl.training.cache import Shelf
first, fatal = map(int, sys.argv[1:])
for value in range(first, first + 40):
    if value == fatal:
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    key, array = bytes([value]) * 16, np.full((1, 5000), value, np.float16)
    Shelf("shared", "", "pooled").put([key], {"pooled": array})
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_writers_at_once_and_one_killed_while_writing(monkeypatch):
    monkeypatch.setenv("VITCL_CACHE_GB", "0.0003")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(first), "60"]) for first in (0, 50, 100)]
    assert [writer.wait() for writer in writers] == [0, -signal.SIGKILL, 0]
    # Had the killed writer come last, it would leave its partial file and the room that it made: write once more.
    shelf, keys = Shelf("shared", "", "pooled"), [bytes([value]) * 16 for value in range(141)]
    shelf.put(keys[140:], {"pooled": np.full((1, 5000), 140, np.float16)})
    assert not list(features_dir().glob("*/.partial*"))
    assert 60 in shelf.missing(keys)
    found = shelf.get(keys)
    assert len(found) == len(shards()) == 29 and all((array == key[0]).all() for key, array in found.items())


READER = """
import numpy as np, torch
from vitcl.data.decoding import Preprocessing
from vitcl.data.imageset import ImageSet
from vitcl.system.devices import Runtime
from vitcl.training.features import Extractor, FeatureRows
pictures = list(np.random.RandomState(0).randint(256, size=(5000, 2, 2, 3), dtype="u1"))
def vit_b(inputs):
    return {"tokens": torch.ones(len(inputs), 197, 768), "pooled": torch.ones(len(inputs), 768)}
extractor = Extractor("ViT-B", "", Preprocessing(2, 2), vit_b)
rows = FeatureRows(ImageSet.from_names(pictures, [0] * 5000), extractor, "tokens", Runtime(torch.device("cpu")))
assert sum(batch.mean((1, 2)).sum() for batch in rows.batches(torch.randperm(5000).split(128))) == 5000
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_task_of_vit_b_tokens_is_read_in_less_memory_than_it_takes_on_disk():
    peak = 1024 * int(subprocess.run([sys.executable, "-c", READER], capture_output=True, check=True).stdout)
    (shelf,) = summarize_cache()
    clear_shelf(shelf.name)
    print(f"peak {peak / 1e9:.2f} GB, cache {shelf.size / 1e9:.2f} GB")
    assert shelf.images == 5000 and peak < shelf.size < 4e9


def test_the_command_lists_and_clears_without_torch():
    def command(*arguments):
        line = [sys.executable, "-X", "importtime", "-m", "vitcl", "cache", *arguments]
        done = subprocess.run(line, capture_output=True, text=True)
        assert " torch\n" not in done.stderr
        return done

    Counter().rows()
    Counter().rows(IMAGES.take([0]), name="second", identity="second")
    (stranger := features_dir() / "notes.txt").write_text("mine")
    listed = command().stdout
    assert "400" in listed and "counter at 8 px in fp32" in listed
    assert command("--clear", "..").returncode == 2
    command("--clear", next(shelf.name for shelf in summarize_cache() if shelf.images == 1))
    assert [shelf.images for shelf in summarize_cache()] == [400]
    assert "Cleared" in command("--clear").stdout and not shards() and stranger.exists()
