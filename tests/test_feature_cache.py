"""The feature cache may change how long a run takes, and nothing else."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import vitcl
from vitcl.data.decoding import Preprocessing
from vitcl.data.imageset import ImageSet
from vitcl.system.devices import Runtime
from vitcl.training.cache import Shelf, clear_shelf, features_file, summarize_cache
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


def overwrite_a_value(file):
    value = Counter().rows(IMAGES.take([7])).batches([torch.tensor([0])])
    raw, wanted = file.read_bytes(), next(value).half().numpy().tobytes()[:40]
    assert wanted in raw
    file.write_bytes(raw.replace(wanted, bytes(40)))


DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "cleared": lambda file: clear_shelf(summarize_cache()[0].name),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:100_000]),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "second half": lambda file: file.write_bytes(file.read_bytes()[:150_000].ljust(file.stat().st_size, b"\xff")),
    "one value": overwrite_a_value,
}


@pytest.mark.parametrize("when", ["before", "while reading"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_noticed_and_filled_again(damage, when):
    counter = Counter()
    rows = counter.rows()
    DAMAGE[damage](features_file())
    if when == "while reading":
        assert_right(rows)
    counter.images = 0
    assert_right(counter.rows())
    assert_right(counter.rows())
    assert counter.images == (1 if damage == "one value" else 400) and summarize_cache()[0].images == 400


def test_a_task_larger_than_the_cache_keeps_the_part_that_fits(monkeypatch, capsys):
    monkeypatch.setenv("VITCL_CACHE_GB", "0.0003")
    Counter().rows(identity="older")
    counter = Counter()
    rows = counter.rows()
    assert "VITCL_CACHE_GB" in capsys.readouterr().err
    assert features_file().stat().st_size <= 300_000
    kept = summarize_cache()[0].images
    counter.images = 0
    assert_right(rows)
    assert counter.images == 400 - kept and kept >= 128


def test_no_cache_at_all(monkeypatch, tmp_path):
    monkeypatch.setenv("VITCL_CACHE_GB", "0")
    assert_right(Counter().rows())
    assert not (tmp_path / "cache").exists()


def test_a_cache_without_a_bound(monkeypatch):
    monkeypatch.setenv("VITCL_CACHE_GB", "inf")
    assert_right(Counter().rows())
    assert summarize_cache()[0].images == 400


def test_a_cache_that_cannot_be_written(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file")
    assert_right(Counter().rows())
    assert "not cached" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_bad_limit(monkeypatch, limit):
    monkeypatch.setenv("VITCL_CACHE_GB", limit)
    with pytest.raises(vitcl.SettingsError, match="VITCL_CACHE_GB"):
        Counter().rows()


def test_features_that_overflow_are_not_stored():
    with pytest.raises(vitcl.TrainingError, match="not finite"):
        Counter().rows(function=lambda inputs: Counter()(inputs * 1e6))
    assert not summarize_cache()


WRITER = """
import os, signal, sys
from contextlib import suppress
import numpy as np
from vitcl.training import cache
from vitcl.training.cache import Shelf
first, fatal = map(int, sys.argv[1:])
for value in range(first, first + 40):
    if value == fatal:
        cache._size = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    key, array = bytes([value]) * 16, np.full((1, 5000), value, np.float16)
    with suppress(cache.FolderError):  # the others may have filled the cache while this one waited for its turn
        Shelf("shared", "", "pooled").put([key], {"pooled": array})
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_writers_at_once_and_one_killed_while_writing(monkeypatch):
    monkeypatch.setenv("VITCL_CACHE_GB", "0.0003")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(first), "60"]) for first in (0, 50, 100)]
    assert [writer.wait() for writer in writers] == [0, -signal.SIGKILL, 0]
    shelf, keys = Shelf("shared", "", "pooled"), [bytes([value]) * 16 for value in range(140)]
    assert 60 in shelf.missing(keys)
    found = shelf.get(keys)
    assert (
        found
        and features_file().stat().st_size <= 300_000
        and all((array == key[0]).all() for key, array in found.items())
    )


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
    (stranger := features_file().with_name("notes.txt")).write_text("mine")
    listed = command().stdout
    assert "400" in listed and "counter at 8 px in fp32" in listed
    assert command("--clear", "..").returncode == 2
    command("--clear", next(shelf.name for shelf in summarize_cache() if shelf.images == 1))
    assert [shelf.images for shelf in summarize_cache()] == [400]
    assert "Cleared" in command("--clear").stdout and not summarize_cache() and stranger.exists()
