"""One picture in other bytes never raises a score, and distinct pictures are never taken for one."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_sample_image

import vitcl
from vitcl.data import copies
from vitcl.data.checking import identify, originals_of
from vitcl.data.imageset import ImageSet
from vitcl.runs.setup import resolve_run

QUIET = {"report": False, "progress": False}
COPYING = {
    "the same bytes": lambda file: shutil.copy(file, file.with_stem(f"{file.stem} copy")),
    "another format": lambda file: Image.open(file).save(file.with_suffix(".bmp")),
    "a smaller JPEG": lambda file: Image.open(file).resize((72, 72)).save(file.with_suffix(".jpg"), quality=90),
}
every_copying = pytest.mark.parametrize("copy", COPYING.values(), ids=COPYING)


def noise(root, count, seed=0):
    """Four classes of smooth noise, which nothing but memory can tell apart."""
    random, files = np.random.default_rng(seed), [Path(root, c, f"{n}.png") for c in "abcd" for n in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).resize((96, 96)).save(file)
    return files


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def groups(pictures):
    return originals_of(ImageSet.from_names(pictures, ["any"] * len(pictures))).tolist()


@every_copying
def test_copies_stay_on_one_side_of_a_drawn_split(copy, tiny_settings):
    for file in noise("photos", 10):
        copy(file)
    scenario = resolve_run(tiny_settings("ranpac") | {"data": "photos"}).scenario
    train, test = (
        {(file.parent.name, file.stem.removesuffix(" copy")) for file in part.pictures}
        for part in (scenario.train, scenario.test)
    )
    assert not train & test and len(train | test) == 40 and len(test) >= 4


def test_a_run_on_doubled_noise_scores_as_chance(tiny_settings):
    for file in noise("photos", 20):
        COPYING["the same bytes"](file)
    assert vitcl.run(data="photos", **tiny_settings("ranpac") | QUIET).class_il.last <= 50


@every_copying
def test_copies_of_training_images_are_left_out_of_every_score(copy, tiny_settings):
    noise("photos/test", 3, seed=1)
    settings = tiny_settings("ranpac")
    learned = noise("photos/train", 5)
    clean = vitcl.run(data="photos", out="clean", **settings | QUIET)
    learner = vitcl.Learner(**settings).learn("photos/train", progress=False)
    honest = learner.evaluate("photos/test")
    for file in learned:
        copy(file)
    for file in sorted({*Path("photos/train").glob("*/*")} - {*learned}):
        file.rename(Path("photos/test", file.parent.name, f"leaked {file.name}"))

    leaky = vitcl.run(data="photos", **settings | QUIET)
    assert "Left out 20 of 32 test images" in " ".join(leaky.notes)
    assert (leaky.class_il.last, leaky.test_counts) == (clean.class_il.last, clean.test_counts)
    found = learner.evaluate("photos/test")
    assert (found.accuracy, found.copies, honest.copies) == (honest.accuracy, 20, 0)
    with pytest.raises(vitcl.DataError, match="All 20 images are learned already"):
        learner.evaluate("photos/train")


@every_copying
def test_a_lesson_with_copies_gives_the_model_that_it_gives_without(copy, tiny_settings):
    def model():
        learner = vitcl.Learner(**tiny_settings("ranpac")).learn("photos", progress=False)
        return learner.threshold, learner.predict(probes, top=4), learner.audit(top=99)

    files, probes = noise("photos", 4), noise("probes", 1, seed=1)
    before = model()
    for file in files:
        copy(file)
    after = model()
    assert after[0] == pytest.approx(before[0], abs=0.01) and len(after[2]) == len(before[2]) == 16
    assert [one.score for one in after[1]] == pytest.approx([one.score for one in before[1]], abs=0.03)


@every_copying
def test_inspect_names_copies(copy, cli):
    copy(noise("photos", 3)[0])
    assert "Copies within a class, which `learn` leaves out: 1." in " ".join(cli("inspect", "photos").stdout.split())
    shutil.move("photos/a/0.png", "photos/b/moved.png")
    (group,) = json.loads(cli("inspect", "photos", "--format", "json").stdout)["duplicates"]
    assert [one["label"] for one in group] == ["a", "b"]


def test_a_photo_is_found_in_every_usual_form():
    photos = [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]
    forms = [
        lambda photo: saved(photo, "JPEG", quality=95),
        lambda photo: saved(photo, "JPEG", quality=50),
        lambda photo: saved(Image.open(io.BytesIO(saved(photo, "JPEG", quality=95))), "JPEG", quality=95),
        lambda photo: saved(photo, "PNG"),
        lambda photo: saved(photo, "WEBP"),
        lambda photo: saved(photo.reduce(2), "JPEG"),
        lambda photo: saved(photo.resize((100, 67)), "JPEG"),
        np.asarray,
    ]
    assert groups([form(photo) for photo in photos for form in forms]) == [0] * 8 + [8] * 8


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_parts_on_a_production_line_are_distinct(kind):
    belt, parts = Image.fromarray(load_sample_image("china.jpg")), []
    for place in range(12):
        (part := belt.copy()).paste("red", (45 * place, 100, 45 * place + 10, 110))
        parts.append(saved(part, kind))
    assert groups(parts) == list(range(12))


def test_no_two_digits_are_copies(digits):
    assert groups([*digits.train.pictures, *digits.test.pictures]) == list(range(1797))


def test_the_search_in_blocks_finds_what_comparing_all_pairs_finds(monkeypatch):
    for index, file in enumerate(noise("photos", 10)):
        list(COPYING.values())[index % 3](file)
    files = sorted(Path("photos").glob("*/*"))
    hashes, signatures = identify(ImageSet.from_names(files, ["any"] * 80))
    slowly = [copies._are_copies(signatures, signatures[[row] * 80]).argmax() for row in range(80)]
    monkeypatch.setattr(copies, "_BLOCK", 7)
    assert copies.originals(hashes, signatures).tolist() == slowly and len(set(slowly)) == 40


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=15))
def test_joined_groups_are_connected_components(links):
    first, second = np.array(links).T
    parts = connected_components(coo_array((np.ones(len(links)), (first, second)), (12, 12)), directed=False)[1]
    assert copies.joined(np.arange(12), first, second).tolist() == [list(parts).index(part) for part in parts]
