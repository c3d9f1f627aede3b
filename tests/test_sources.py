import hashlib
import os
import pickle
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import tiny_run, write_classes
from sklearn.datasets import load_digits
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import vitcl
from vitcl.data.pixels import to_rgb
from vitcl.data.sources import cifar, open_source
from vitcl.data.sources.imagenet import standard_classes

ROWS = np.random.default_rng(0).integers(0, 256, (100, 3072), np.uint8)


@pytest.fixture
def official(tmp_path):
    """A miniature of the official CIFAR-100 folder, and its archive."""
    (folder := tmp_path / "unpacked" / "cifar-100-python").mkdir(parents=True)
    split = {b"data": ROWS, b"fine_labels": list(range(100))}
    parts = {"meta": {b"fine_label_names": [b"class%d" % i for i in range(100)]}, "train": split, "test": split}
    for name, content in parts.items():
        (folder / name).write_bytes(pickle.dumps(content, protocol=2).replace(b"numpy._core", b"numpy.core"))
    with tarfile.open(archive := tmp_path / "cifar-100-python.tar.gz", "w:gz") as packed:
        packed.add(folder, folder.name)
    return folder, archive


@pytest.fixture
def server(official, monkeypatch):
    """Serves the archive on the loopback address, in the moods that the returned list holds."""
    content, moods = official[1].read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mood = moods.pop()
            self.send_response(503 if mood == "busy" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"cut": content[:1000], "changed": content[::-1], "busy": b"", "well": content}[mood])

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "_URL", f"http://127.0.0.1:{http.server_port}/archive")
        monkeypatch.setattr(cifar, "_MD5", hashlib.md5(content).hexdigest())
        yield moods
        http.shutdown()


def test_cifar_is_read_from_the_folder_the_archive_or_a_folder_above_either(official):
    for place in (*official, *(path.parent for path in official)):
        source = open_source("cifar100", str(place))
        assert source.train.classes[7] == "class7" and len(source.orders) == 3
        assert source.train.pictures[7][1, 2].tolist() == ROWS[7, [34, 1024 + 34, 2048 + 34]].tolist()


def test_a_pickle_cannot_run_code(official, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "was-run"),)

    (official[0] / "train").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(vitcl.DataError, match="mkdir"):
        open_source("cifar100", str(official[0]))
    assert not (tmp_path / "was-run").exists()


def test_a_cut_archive_is_explained(official):
    official[1].write_bytes(official[1].read_bytes()[:100_000])
    with pytest.raises(vitcl.DataError, match=r"Cannot read .* as CIFAR-100"):
        open_source("cifar100", str(official[1]))


@pytest.mark.parametrize("mood", ["busy", "cut", "changed"])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(server, mood, tmp_path):
    server.append(mood)
    with pytest.raises(vitcl.DataError, match=r"save it as .*cache.cifar-100-python\.tar\.gz"):
        open_source("cifar100")
    assert {path.name for path in (tmp_path / "cache").iterdir()} <= {".lock"}


def test_a_download_happens_once(server):
    server.append("well")
    assert len(open_source("cifar100").train) == len(open_source("cifar100").train) == 100


def test_parquet_with_text_labels_and_a_missing_shard(tmp_path):
    files = sorted(write_classes("birds", ["owl", "wren"], count=2).rglob("*.png"))
    table = pa.table({"image": [{"bytes": f.read_bytes()} for f in files], "label": [f.parent.name for f in files]})
    (folder := tmp_path / "hub" / "data").mkdir(parents=True)
    pq.write_table(table[:2], folder / "train-00000-of-00002.parquet")
    with pytest.raises(vitcl.DataError, match="Expected 2 files"):
        open_source("hub")

    pq.write_table(table[2:], folder / "train-00001-of-00002.parquet")
    pq.write_table(table[3:], folder / "validation-00000-of-00001.parquet")
    source = open_source("hub")
    assert source.train.classes == ("owl", "wren") and source.test.classes == ("wren",)
    assert np.array_equal(to_rgb(source.train.pictures[3]), to_rgb(files[3]))

    (folder / "train-00001-of-00002.parquet").write_bytes(b"cut")
    with pytest.raises(vitcl.DataError, match=r"Cannot read .*00001-of"):
        open_source("hub")


@pytest.mark.parametrize("name", ["spark.parquet/part-0000.parquet", "held/test-00000-of-00001.parquet"])
def test_a_parquet_folder_without_a_training_split_is_one_set(name, tmp_path):
    (image,) = write_classes("birds", ["owl"], count=1).rglob("*.png")
    (file := tmp_path / name).parent.mkdir()
    pq.write_table(pa.table({"image": [{"bytes": image.read_bytes()}], "label": ["owl"]}), file)
    assert open_source(file.parent).for_testing.classes == ("owl",)
    file.unlink()
    with pytest.raises(vitcl.DataError):
        open_source(file.parent)


def test_datasets_and_arrays():
    folder = ImageFolder(write_classes("birds", ["owl", "wren"]))
    assert open_source(folder).train.classes == ("owl", "wren")
    assert open_source(Subset(folder, [7])).train.classes == ("wren",)
    images, labels = torch.rand(4, 3, 8, 8), torch.tensor([10, 2, 10, 2])
    for data in (TensorDataset(images, labels), (images, labels), (images.numpy(), labels.float().numpy())):
        train = open_source(data).train
        assert train.classes == ("2", "10") and train.labels.tolist() == [1, 0, 1, 0]
    for bad in (
        (images, labels[:3]),
        (images, torch.eye(4)),
        (images, [1, None, 2, 3]),
        TensorDataset(images),
        7,
        ([], []),
    ):
        with pytest.raises(vitcl.DataError):
            open_source(bad)


def test_an_absent_imagenet_class_is_named_and_your_own_list_is_saved(tmp_path):
    synsets = standard_classes()
    assert (synsets[0], synsets[-1], len(set(synsets))) == ("n01440764", "n01855672", 100)
    for split in ("train", "val"):
        write_classes(f"imagenet/{split}", [*synsets[:40], *synsets[41:], "n99999999"], count=1, suffix=".JPEG")
    with pytest.raises(vitcl.DataError, match=f"lacks 1 of the 100 classes: {synsets[40]}"):
        tiny_run(data="imagenet100", data_dir="imagenet")

    (tmp_path / "mine.txt").write_text(f"# mine\n{synsets[5]} a ray\r\n\nn99999999\n")
    result = tiny_run(data="imagenet100", data_dir="imagenet", class_list="mine.txt", classes=2, split="B2-2")
    assert result.settings["class_list"] == [synsets[5], "n99999999"] == sorted(result.tasks[0])


def test_the_digits_are_scikit_learns(digits):
    images, (pixels, labels) = digits.train + digits.test, load_digits(return_X_y=True)
    ours = np.column_stack([np.rint(np.stack(images.pictures)[..., 0].reshape(-1, 64) / 255 * 16), images.labels])
    assert sorted(ours.tolist()) == sorted(np.column_stack([pixels, labels]).tolist())
