"""A file that says something of the images is read, or refused by name. It is never passed over."""

import gzip
import json
from pathlib import Path

import pytest
from trees import counts, following, read, readings, refusal, tree

BIRDS, FLAT = "owl/{1,3,5}.jpg wren/{2,4,6}.jpg", "images/{1,2,3,4,5,6}.jpg"
PLACES = "garden/{1,2,3}.jpg forest/{4,5,6}.jpg"
ALL, TRAIN, TEST = range(1, 7), range(1, 5), (5, 6)
WHOLE, SPLIT = "owl:3 wren:3", "owl:2 wren:2 | owl:1 wren:1"


def lines(form, numbers=ALL):
    return "".join(form.format(n=n, bird="owl" if n % 2 else "wren", label=1 - n % 2) + "\n" for n in numbers)


@pytest.mark.parametrize(
    ("images", "files"),
    [
        *((BIRDS, {name: lines("{bird}/{n}.jpg", TEST)}) for name in ("test.lst", "test", "testfiles.txt")),
        (BIRDS, {"split.csv": "train,test\nowl/1.jpg,owl/5.jpg\nwren/2.jpg,wren/6.jpg\nowl/3.jpg,\nwren/4.jpg,"}),
        (
            "aligned/train_{1,2,3,4}.jpg aligned/test_{5,6}.jpg",
            {"list.txt": lines("train_{n}.jpg {bird}", TRAIN) + lines("test_{n}.jpg {bird}", TEST)},
        ),
        ("owl/{train_1,train_3,test_5}.jpg wren/{train_2,train_4,test_6}.jpg", {}),
        (
            "images/owl/{1,3,5}.jpg images/wren/{2,4,6}.jpg",
            {
                "images.txt": lines("0a-1b-c{n} {bird}/{n}.jpg"),
                "image_class_labels.txt": lines("0a-1b-c{n} {label}"),
                "train_test_split.txt": lines("0a-1b-c{n} 1", TRAIN) + lines("0a-1b-c{n} 0", TEST),
            },
        ),
        (
            FLAT,
            {
                "a.csv": lines("TRAIN,gs://b/images/{n}.jpg,{bird}", TRAIN)
                + lines("TEST,gs://b/images/{n}.jpg,{bird}", TEST)
            },
        ),
    ],
)
def test_test_images_are_held_out_however_they_are_listed(images, files):
    assert counts(read(tree(images, files))) == SPLIT


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"file": lines("{n}.jpg").split(), "label": lines("{bird}").split()}),
        lines('{{"file": "{n}.jpg", "label": "{bird}"}}'),
    ],
)
def test_json_may_be_columns_or_lines(text):
    assert counts(read(tree(FLAT, {"labels.json": text}))) == WHOLE


@pytest.mark.parametrize(
    ("images", "name", "text"),
    [
        (BIRDS, "test.txt", lines("{bird}/{n}.png", TEST)),
        (BIRDS, "test.yaml", lines("- {bird}/{n}.jpg", TEST)),
        (PLACES, "labels.csv", "file,label\n" + lines("{n}.dcm,{bird}")),
        (PLACES, "output.manifest", lines('{{"source-ref": "s3://b/{n}.jpg", "label": "{bird}"}}')),
        ("train/{owl,wren}/{1,2}.JPEG val/v{1,2}.JPEG", "val.txt", "v1.JPEG 0\nv2.JPEG 1"),
        (FLAT, "tasks.csv", "id,image,choice\n" + lines("{n},/upload/8f3a-{bird}{n}.jpg,{bird}")),
        (PLACES, "tasks.csv", "id,image,choice\n" + lines("10{n},/upload/8f3a2b1{n}-{n}.jpg,{bird}")),
        (PLACES, "tasks.csv", "image,choice\n" + lines("/local-files/?d=garden%2F{n}.jpg,{bird}")),
    ],
)
def test_a_file_that_cannot_be_used_is_named(images, name, text):
    assert name in refusal(tree(images, {name: text}))


def test_folds_are_not_merged():
    folds = {"train1": TRAIN, "test1": TEST, "train2": (5, 6), "test2": TRAIN}
    tree(BIRDS, {f"labels/{name}.txt": lines("{bird}/{n}.jpg", numbers) for name, numbers in folds.items()})
    assert {*map(counts, readings(refusal()).values())} == {SPLIT, "owl:1 wren:1 | owl:2 wren:2"}


def test_lists_with_unknown_names_may_be_splits():
    tree(BIRDS, {"prueba.txt": lines("{bird}/{n}.jpg", TEST), "uso.txt": lines("{bird}/{n}.jpg", TRAIN)})
    assert counts(following("test_split", refusal())) == SPLIT


def test_a_column_of_numbers_may_be_the_split():
    tree(BIRDS, {"list_eval_partition.txt": lines("{n}.jpg 0", TRAIN) + lines("{n}.jpg 2", TEST)})
    assert SPLIT in {*map(counts, readings(refusal()).values())}


@pytest.mark.parametrize("folder", ["unlabeled_images", "needs_label", "#snapshot/a/owl", "@Recently-Snapshot/a/owl"])
def test_folders_without_a_label_are_left_out(folder):
    assert counts(read(tree(f"{BIRDS} {folder}/9.jpg"))) == WHOLE


@pytest.mark.parametrize(
    "labels",
    [
        ["owl", "owl", "wren", "wren", "?", "TODO"],
        ["haze wood", "clear wood", "clear wood lake", "haze wood lake", "clear lake", "haze lake"],
    ],
)
def test_placeholders_and_lists_of_tags_are_no_classes(labels):
    table = "file,label\n" + "".join(f"{n}.jpg,{label}\n" for n, label in enumerate(labels, 1))
    assert "missing values or lists" in refusal(tree(FLAT, {"labels.csv": table}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines("{n}.jpg snowy {bird}"), "snowy owl:3 snowy wren:3"),
        (lines("{n} {bird} 2", [1, 3, 5]) + lines("{n} {bird}", [2, 4, 6]), "owl 2:3 wren:3"),
        (lines("{n}.jpg {bird} train", TRAIN) + lines("{n}.jpg {bird} test", TEST), SPLIT),
        ("file label place\n" + lines("{n}.jpg {bird} garden"), WHOLE),
        ("image_id class_id path\n" + lines("9{n} {label} images/{n}.jpg"), "0:3 1:3"),
        (lines("{n} {label} images/{n}.jpg"), "0:3 1:3"),
    ],
)
def test_the_words_after_an_image_are_one_label_unless_they_are_plainly_columns(text, expected):
    assert counts(read(tree(FLAT, {"labels.txt": text}))) == expected


def test_each_version_of_the_labels_is_offered_with_all_of_its_splits():
    forms, splits = (
        {"kind": "{n} {bird}", "variant": "{n} grey {bird}"},
        {"train": TRAIN, "trainval": TRAIN, "test": TEST},
    )
    files = {f"{name}_{split}.txt": lines(forms[name], splits[split]) for name in forms for split in splits}

    offered = readings(refusal(tree(FLAT, files)))

    assert [*map(counts, offered.values())] == [SPLIT, SPLIT.replace("owl", "grey owl").replace("wren", "grey wren")]


@pytest.mark.parametrize(("root", "advice"), [("", "folders_are_classes"), ("Data/train/", "levels")])
def test_numbers_that_count_the_lines_may_be_labels_or_not(root, advice):
    images = " ".join(root + pattern for pattern in BIRDS.split())

    message = refusal(tree(images, {"Sets/train.txt": lines("{bird}/{n} {n}")}))

    assert counts(following(advice, message)) == WHOLE
    assert counts(following("label_column", message)) == "1:1 2:1 3:1 4:1 5:1 6:1"


@pytest.mark.parametrize("second", ["train.csv", "trainval.csv"])
def test_an_image_that_is_listed_twice_has_to_have_one_label(second):
    def listing(root, label):
        files = dict.fromkeys(["train.csv", second], "file,label\n" + lines("{n}.jpg,{bird}"))
        files[second] = files[second].replace("1.jpg,owl\n", f"1.jpg,{label}\n" + "1.jpg,owl\n" * (len(files) == 1))
        return tree(FLAT, files, root)

    assert counts(read(listing("same", "owl"))) == WHOLE
    assert "1.jpg: owl, wren" in refusal(listing("other", "wren"))


def test_a_test_table_cannot_give_a_training_image_another_label():
    files = {"train.csv": "file,label\n" + lines("{n}.jpg,{bird}"), "test.csv": "file,label\n1.jpg,wren\n"}

    assert "1.jpg: owl, wren" in refusal(tree(FLAT, files))


def test_a_reading_with_a_class_for_each_image_is_offered_last():
    numbered = "garden/1.jpg 1\ngarden/2.jpg 2\nforest/3.jpg 3\nforest/4.jpg 4\n"
    offered = readings(refusal(tree("garden/{1,2}.jpg forest/{3,4}.jpg", {"train.txt": numbered})))

    assert list(map(counts, offered.values())) == ["forest:2 garden:2", "1:1 2:1 3:1 4:1"]


def test_readings_with_equal_counts_are_each_offered():
    files = {
        "a.csv": "file,label\n" + lines("{n}.jpg,{label}"),
        "b.csv": "file,label\n" + lines("{n}.jpg,1", (1, 2, 3)) + lines("{n}.jpg,0", (4, 5, 6)),
    }

    assert list(readings(refusal(tree(FLAT, files)))) == ["exclude=b.csv", "exclude=a.csv"]


def test_names_that_recur_below_several_folders_may_be_classes_together_with_those():
    offered = readings(refusal(tree("{apple,tomato}/{healthy,blight}/{1,2}.jpg")))

    assert counts(offered["levels=class/class"]) == "apple/blight:2 apple/healthy:2 tomato/blight:2 tomato/healthy:2"


def test_a_list_with_one_image_of_each_class_is_not_passed_over_for_the_folders():
    labels = "".join(f"{'garden' if n < 4 else 'forest'}/{n}.jpg bird-{'abcdef'[n - 1]}\n" for n in ALL)

    assert "disagree with train.txt" in refusal(tree(PLACES, {"train.txt": labels}))


@pytest.mark.parametrize(
    ("folders", "given", "merged"),
    [
        ("train/{owl,wren}/{1,2}.jpg test/{Owl,wren}/3.jpg", {}, "owl:2 wren:2 | owl:1 wren:1"),
        ("north/{owl,wren}/{1,2}.jpg south/{Owl,wren}/3.jpg", {"levels": "any/class"}, "owl:3 wren:3"),
    ],
)
def test_folders_that_spell_a_class_differently_in_different_places_are_asked_about(folders, given, merged):
    offered = readings(refusal(tree(folders), **given), **given)

    assert counts(offered["labels=merge"]) == merged


def test_a_short_test_list_without_a_header_has_the_columns_of_the_training_list():
    lists = {"train.lst": lines("{n}\t{bird}\t{n}.jpg", (1, 2, 3, 4, 5))}
    lists["val.lst"] = lines("{n}\t{bird}\t{n}.jpg", (6,))

    assert counts(read(tree(FLAT, lists))) == "owl:3 wren:2 | wren:1"


@pytest.mark.parametrize(("tested", "strange"), [((1, 2), "2"), ((-1, -1), "-1"), (("owl", "wren"), "owl, wren")])
def test_splits_that_name_their_classes_in_two_ways_are_refused(tested, strange):
    files = {"train.csv": "file,label\n" + lines("{n}.jpg,{label}", TRAIN)}
    files["test.csv"] = "file,label\n5.jpg,{}\n6.jpg,{}\n".format(*tested)

    assert f"only the test images {strange}." in refusal(tree(FLAT, files))
    assert len(read(labels="verbatim").test) == 2


@pytest.mark.parametrize(
    ("tested", "known"), [("owl", ()), ("{owl,wren,stranger}", ()), ("{robin,tit}", ("robin", "tit"))]
)
def test_test_images_may_have_fewer_classes_or_more_or_those_of_earlier_lessons(tested, known):
    assert counts(read(tree(f"train/{{owl,wren}}/{{1,2}}.jpg test/{tested}/3.jpg"), known)).startswith(
        "owl:2 wren:2 | "
    )


def test_a_dash_is_no_label_unless_it_is_the_opposite_of_a_plus():
    def table(other):
        return {"labels.csv": "file,label\n" + lines("{n}.jpg,{bird}").replace("owl", "-").replace("wren", other)}

    assert "missing values" in refusal(tree(FLAT, table("wren"), "birds"))
    assert counts(read(tree(FLAT, table("+"), "tests"))) == "+:3 -:3"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels_by_date.txt", lines("{n}.jpg {bird}")),
        ("open_source_birds.csv", "file,label\n" + lines("{n}.jpg,{bird}")),
        ("birds.ndjson", lines('{{"file": "{n}.jpg", "label": "{bird}"}}')),
        *((f"birds.{suffix}", lines("{n}.jpg\t{bird}")) for suffix in ("tab", "dat")),
        *(("birds.txt", lines("{n}.jpg" + mark + "{bird}")) for mark in (": ", " = ", " - ", " -> ")),
    ],
)
def test_labels_are_not_passed_over_for_how_their_file_is_named_or_punctuated(name, content):
    offered = readings(refusal(tree(PLACES, {name: content})))

    assert counts(next(iter(offered.values()))) == WHOLE


def test_advice_keeps_a_test_split_that_another_reading_would_throw_away():
    offered = readings(refusal(tree("entrainement/{owl,wren}/{1,2}.jpg test/{owl,wren}/3.jpg")))

    assert counts(next(iter(offered.values()))) == SPLIT


def test_a_bin_inside_a_class_is_not_learned():
    data = tree(f"{BIRDS} owl/Trash/7.jpg wren/deleted/8.jpg")

    assert counts(read(data)) == WHOLE
    assert counts(read(data, levels="class")) == counts(read(data, folders_are_classes=True)) == "owl:4 wren:4"


def test_a_class_that_was_dropped_into_another_is_asked_about():
    offered = readings(refusal(data := tree(f"{BIRDS} owl/wren/{{7,8}}.jpg")))

    assert counts(offered["exclude=owl/wren"]) == WHOLE
    assert counts(read(data, folders_are_classes=True)) == "owl:5 wren:3"


def test_numbered_folders_inside_numbered_classes_are_not_asked_about():
    assert counts(read(tree("{1,2}/{a,b}.jpg 1/2/c.jpg"))) == "1:3 2:2"


def test_the_pictures_of_tools_are_no_class():
    data = tree(f"{BIRDS} env/lib/icons/7.png wandb/run-1/media/8.png", {"env/pyvenv.cfg": "home = /usr/bin"})

    assert counts(read(data)) == WHOLE


@pytest.mark.parametrize("mark", [".", ","])
def test_measurements_are_not_learned_as_classes(mark):
    data = tree(FLAT, {"birds.csv": "file;target;bird\n" + lines("{n}.jpg;{n}" + mark + "25;{bird}")})

    assert "measurements in 'target'" in refusal(data)
    assert counts(readings(refusal(data))["label_column=bird"]) == WHOLE


def test_a_few_fractions_are_classes():
    data = tree(FLAT, {"stars.csv": "file,label\n" + lines("{n}.jpg,{label}.5")})

    assert counts(read(data)) == "0.5:3 1.5:3"


def test_a_compressed_table_is_not_passed_over_until_it_is_unpacked():
    table = "file,label\n" + lines("{n}.jpg,{bird}")
    data = tree(PLACES, {"labels.csv.gz": gzip.compress(table.encode())})
    assert "labels.csv.gz is a compressed table" in refusal(data)

    Path(data, "labels.csv").write_text(table)
    assert counts(readings(refusal(data))["label_column=label"]) == WHOLE


def test_a_column_of_predictions_is_not_called_a_split():
    data = tree(FLAT, {"birds.csv": "file,label,prediction\n" + lines("{n}.jpg,{bird},owl")})

    assert "prediction" not in "".join(read(data).notes)
