"""Folders as people and publishers arrange them. Each is read rightly, or refused with words that work."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees import counts, following, parquet, read, readings, refusal, told, tree

import vitcl

BIRDS = "{owl,wren}/{1,2}.png"
BOTH, SPLIT = "owl:2 wren:2", "owl:2 wren:2 | owl:1"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (f"birds/{BIRDS}", BOTH),
        (f"birds/birds/v2/images/{BIRDS} birds/README.md", BOTH),
        (f"birds/{BIRDS} birds/cover.jpg", "birds:5"),
        ("birds/{owl,wren}/{1,2,3}.png birds/cover.jpg", "owl:3 wren:3"),
        (f"data/{BIRDS}", BOTH),
        ("mnist/{0,1}/{1,2}.png", "0:2 1:2"),
        (f"images/{BIRDS} {{segmentations,Masks}}/{BIRDS}", BOTH),
        (f"x/train/{BIRDS} x/test/owl/3.png", SPLIT),
        (f"TrainingSet/{BIRDS} test_set/owl/3.png", SPLIT),
        (f"seg_train/seg_train/{BIRDS} seg_test/seg_test/owl/3.png seg_pred/seg_pred/4.png", SPLIT),
        (f"train/images/{BIRDS} dev/images/owl/3.png", SPLIT),
        (f"train2017/{BIRDS} val2017/owl/3.png figures/plot.png", SPLIT),
        (f"train/{BIRDS} test_hard/owl/3.png val/wren/4.png", SPLIT),
        (f"train/{BIRDS} test/4.png valid/owl/3.png", SPLIT),
        (f"train/{BIRDS} test/{{3,4}}.png", BOTH),
        (f"train/{BIRDS} output/log.txt", BOTH),
        (f"{{train,trainval}}/{BIRDS} {{val,trainval}}/owl/3.png", SPLIT),
        ("{owl,wren}/train/{1,2}.png owl/test/3.png", SPLIT),
        (f"{BIRDS} owl/test/3.png", SPLIT),
        ("tiny/train/{owl,wren}/images/{1,2}.JPEG tiny/{val,test}/images/3.JPEG tiny/val/val_annotations.txt", BOTH),
        (f"{BIRDS} {{owl,wren}}/masks/{{1,2}}.png owl/1_mask.png", BOTH),
        ("owl/owl_train/{1,2}.png wren/wren_train/{1,2}.png owl/owl_test/3.png", SPLIT),
        # One real class, and photos below a class
        ("owl/{1,2}.png", "owl:2"),
        ("owl/{2024,2025}/{1,2}.png", "owl:4"),
        ("owl/{day1,day2}/1.png", "owl:2"),
        ("owl/DCIM/{100CANON,101CANON}/1.png", "owl:2"),
        ("owl/garden/{1,2}.png", "owl:2"),
        ("owl/{1,2}.png owl/{garden,forest}/1.png", "owl:4"),
        ("train/owl/{1,2}.png test/owl/3.png", "owl:2 | owl:1"),
        ("images/owl/{1,2}.png", "owl:2"),
        ("{owl,wren}/images/{1,2}.png", BOTH),
        ("{owl,wren}/1.png owl/more/2.png wren/{blurred/2,3}.png", "owl:2 wren:3"),
        ("{owl,wren}/train/{1,2}.png owl/tests/3.png", SPLIT),
        # Folders that stand for no label
        (f"{BIRDS} {{unlabeled,_Unlabelled,no_label,#recycle,@Recycle}}/1.png owl/unsorted/3.png", BOTH),
        (f"train/{BIRDS} train/no-label/1.png test/owl/3.png unlabeled/1.png", SPLIT),
        ("{owl,wren}/{2023,2024,2025}/1.png", "owl:3 wren:3"),
        # Classes whose names resemble something else
        ("{bullet_train,test_tube,owl}/1.png", "bullet_train:1 owl:1 test_tube:1"),
        ("{bullet_train,steam_train}/1.png", "bullet_train:1 steam_train:1"),
        ("{valid,invalid}/1.png", "invalid:1 valid:1"),
        ("{mask,no_mask}/1.png", "mask:1 no_mask:1"),
        ("{photos,drawings}/1.png", "drawings:1 photos:1"),
        ("{1990,1991}/1.png", "1990:1 1991:1"),
    ],
)
def test_a_tree_is_read(files, expected):
    assert counts(read(tree(files))) == expected


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ("{train,valid}/images/{1,2}.jpg {train,valid}/labels/{1,2}.txt", "no class folders"),
        ("cars_{train,test}/{1,2}.jpg devkit/cars_train_annos.mat", "no class folders"),
        ("cars_{train,test}/{1,2}.jpg samples/1.jpg", "no class folders"),
        ("images/{1,2}.jpg", "no class folders"),
        ("images_00{1,2}/{1,2}.jpg", "parts of a data set"),
        ("skin_images_part_{1,2}/1.png", "parts of a data set"),
        ("{owl,wren}_{train,test}/1.png", "train/CLASS"),
        ("{train,test}.zip", "Archives inside the data are not opened"),
        (f"test/{BIRDS}", "no train split"),
    ],
)
def test_a_tree_that_could_be_misread_is_refused(files, words):
    assert words in refusal(tree(files))


@pytest.mark.parametrize(
    ("files", "meanings"),
    [
        ("{owl,wren}/{male,female}/1.png", [BOTH, "female:2 male:2"]),
        ("{photo,sketch}/{owl,wren}/1.png", [BOTH, "photo:2 sketch:2"]),
        ("{2023,2024}/{owl,wren}/1.png", [BOTH]),
        ("{amazon,webcam}/images/{owl,wren}/1.png", [BOTH]),
        ("Raptors/owl/{1,2}.png Song/{Small/wren,tit}/1.png", ["owl:2 tit:1 wren:1", "Raptors:2 Song:2"]),
        ("{train,test}/{a/owl,a/b/tit,c/wren}/1.png", ["owl:1 tit:1 wren:1 | owl:1 tit:1 wren:1"]),
        (f"entrenamiento/{BIRDS} prueba/owl/3.png", [SPLIT]),
        (f"train/{BIRDS} prueba/owl/3.png", [SPLIT]),
        ("{owl,wren}/apprendre/{1,2}.png {owl,wren}/essai/3.png", [f"{BOTH} | owl:1 wren:1"]),
        (f"lernen/{BIRDS} {{prüfen,wählen}}/owl/3.png", [f"{BOTH} | owl:2"]),
        (f"{{Trainingsdaten,Testdaten}}/{BIRDS}", [f"{BOTH} | {BOTH}"]),
        (f"split{{1,2}}/{{train,test}}/{BIRDS}", ["owl:4 wren:4 | owl:4 wren:4"]),
        (f"images/{BIRDS} docs/figure.png", [BOTH]),
        (f"{BIRDS} annotations/1.png", [BOTH]),
        (f"{BIRDS} test/{BIRDS}", [BOTH]),
        (f"{BIRDS} my_[old]_copy/{BIRDS}", [BOTH]),
        (f"{BIRDS} {{trash,unknown}}/1.png", [BOTH, "owl:2 trash:1 unknown:1 wren:2"]),
        ("{photo,sketch}/{owl,wren,trash}/1.png", [BOTH]),
        (f"plants/train/{BIRDS} test/test/1.png", [BOTH]),
        ("train/{owl,wren}.{1,2}.jpg test/owl.3.jpg samples/x.jpg", [SPLIT]),
        ("{owl,wren}_{1,2}.png", [BOTH]),
    ],
)
def test_an_ambiguous_tree_is_refused_with_every_likely_reading_and_true_counts(files, meanings):
    found = readings(message := refusal(tree(files)))
    assert {*meanings} <= {*map(counts, found.values())}
    for words, source in found.items():
        held = len(source.test or ()) + len(source.validation or ())
        (line,) = [line for line in message.splitlines() if line.startswith(f"  {words}  gives")]
        assert line.endswith(f" {len(source.train)} to learn, {held} held out")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"levels": "any/class"}, "owl:3 wren:2"),
        ({"levels": "class/class"}, "a/owl:2 a/wren:2 b/owl:1"),
        ({"levels": ".../class", "exclude": "B"}, BOTH),
        ({"levels": "Split / Class", "test_split": "b"}, SPLIT),
        ({"test_split": "b"}, SPLIT),
        ({"exclude": "[b,wren/2.*]"}, "owl:2 wren:1"),
    ],
)
def test_the_settings_state_a_layout(settings, expected):
    assert counts(read(tree(f"a/{BIRDS} b/owl/3.png"), **settings)) == expected


@pytest.mark.parametrize(
    "settings", [{"levels": "klass"}, {"levels": ".../class/..."}, {"exclude": "x"}, {"test_split": "x"}]
)
def test_a_setting_that_is_mistyped_or_matches_nothing_is_an_error(settings):
    with pytest.raises(vitcl.SettingsError, match=next(iter(settings))):
        read(tree(BIRDS), **settings)


def test_validation_images_can_be_the_test_set():
    source = read(tree(f"train/{BIRDS} validation/owl/3.png test/wren/{{3,4}}.png"), test_split="val")
    assert counts(source) == SPLIT and len(source.validation) == 2


def test_names_stay_text_in_advice():
    names = ["a b", "$(x)", "it's", "a,b", "[c]", "d=e", "*"]
    for name in names:
        root = tree(BIRDS, {f"{name}/{bird}/1.png": b"" for bird in ("owl", "wren")}, root=str(names.index(name)))
        assert BOTH in map(counts, readings(refusal(root), root).values())
    assert "\x1b" not in refusal(tree("{a\x1b[2J,b}/{owl,wren}/1.png", root="escape"))


def test_names_that_collapse_into_one_class_or_into_none_are_refused():
    tree("", {f"Class {number}-!-{n}.png": b"" for number in (1, 2) for n in (1, 2)})
    found = readings(refusal(label_from_name=True))
    assert [*map(counts, found.values())] == ["Class 1:2 Class 2:2"]
    assert counts(read(tree("owl_{1,2}.png", root="one"), known=["owl"], label_from_name=True)) == "owl:2"
    assert "give the classes" in refusal(tree("{a,b,c,d,e,f}x_1.png", root="many"), label_from_name=True)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("{gloves,masks}/1.png", "gloves:1 masks:1"),
        ("{train,test}/1.png", "test:1 train:1"),
        ("train/1.png", "train:1"),
        ("{train,test}/{gloves,masks}/1.png", "gloves:1 masks:1 | gloves:1 masks:1"),
    ],
)
def test_folders_can_be_declared_the_classes(files, expected):
    assert counts(following("folders_are_classes", refusal(tree(files)))) == expected


def test_a_lone_folder_of_folders_says_how_it_was_taken_and_a_known_class_settles_it():
    source = read(tree("owl/{garden,forest}/{1,2}.png"))
    assert counts(source) == "forest:2 garden:2" and "folders_are_classes=true" in told(source)
    assert counts(read(folders_are_classes=True)) == counts(read(known=["owl"])) == "owl:4"
    assert counts(read(tree("train/1.png", root="more"), known=["bus", "train"])) == "train:1"


@pytest.mark.parametrize("gap", [" ", ", "])
def test_cubs_layout_is_read_from_its_root(gap):
    files, flags = ["owl/1.png", "owl/2.png", "owl/3.png", "wren/1.png", "wren/2.png"], "11011"
    columns = {"images": files, "train_test_split": flags, "image_class_labels": "11122", "classes": ["owl", "wren"]}
    lists = {
        f"CUB/{name}.txt": "".join(f"{n}{gap}{cell}\n" for n, cell in enumerate(cells, 1))
        for name, cells in columns.items()
    }
    tree(f"attributes.txt CUB/images/{BIRDS} CUB/images/owl/3.png segmentations/{BIRDS}", lists)
    assert counts(read("data/CUB")) == counts(read()) == SPLIT and read().test.pictures[0].name == "3.png"
    assert counts(read("data/CUB", split_column="none")) == "owl:3 wren:2"


def test_tiny_imagenets_layout_is_read_from_its_root():
    lists = {
        f"train/{name}/{name}_boxes.txt": f"{name}_1.JPEG\t0\t0\t9\t9\n{name}_2.JPEG\t0\t1\t9\t7\n"
        for name in ("owl", "wren")
    }
    lists |= {
        "val/val_annotations.txt": "val_0.JPEG\towl\t0\t1\t8\t9\n",
        "words.txt": "owl\tnight bird\nwren\tsmall bird\n",
    }
    tree(
        "train/owl/images/owl_{1,2}.JPEG train/wren/images/wren_{1,2}.JPEG {val/images/val,test/images/test}_0.JPEG",
        lists,
    )
    assert counts(read()) == SPLIT


def test_of_two_columns_of_numbers_the_one_that_agrees_with_the_folders_is_taken():
    rows = [
        f"birds/{group}/{name}/{n}.png, {kind}, {kind // 2}"
        for kind, (group, name) in enumerate([("a", "owl"), ("a", "tit"), ("b", "wren")])
        for n in (1, 2)
    ]
    tree(" ".join(row.split(",")[0] for row in rows), {"train.txt": "\n".join(rows)})
    assert counts(read()) == "owl:2 tit:2 wren:2"


def test_food_101_keeps_its_test_images_out():
    lists = {"food/meta/test.txt": "owl/3\n", "food/meta/train.txt": "owl/1\nowl/2\nwren/1\nwren/2\n"}
    tree(f"food/images/{BIRDS} food/images/owl/3.png food/meta/{{test.json,classes.txt}}", lists)
    assert counts(read()) == SPLIT and read().test.pictures[0].name == "3.png"


def test_oxford_pets_are_read_from_their_names_without_their_masks():
    names = "{Maine_Coon,pug}_{1,2}"
    tree(
        f"images/{names}.jpg images/pug_3.jpg annotations/trimaps/{names}.png", {"annotations/test.txt": "pug_3 2 1 9"}
    )
    source = following("label_from_name", refusal())
    assert counts(source) == "Maine_Coon:2 pug:2 | pug:1" and "4 images made from other images" in told(source)


def test_dogs_and_cats_are_read_from_their_names():
    source = following("label_from_name", refusal(tree("train/{cat,dog}.{1,2}.jpg test1/{1,2,3}.jpg")))
    assert counts(source) == "cat:2 dog:2" and "3 images without a label" in told(source)
    assert counts(read(tree("{1,2}-{owl,wren}.png", root="other"), label_from_name="-(.+)")) == BOTH
    for rule in ("owl", "(a)(b)", "("):
        with pytest.raises(vitcl.SettingsError, match="label_from_name"):
            read(label_from_name=rule)


def test_whatever_could_be_an_image_is_read_or_counted():
    source = read(
        tree(
            f"{BIRDS} owl/download owl/x.dng owl/{{y.jxl,z.mov,.h.png,notes.txt}} stray.png "
            "wren/{.DS_Store,.old/7.png}"
        )
    )
    assert counts(source) == "owl:3 wren:2"
    assert all(name in told(source) for name in ("x.dng", "y.jxl", "z.mov", ".h.png", "stray.png", "7.png"))
    assert "notes.txt" not in told(source) and "6 left out" in source.summary[1]


@given(st.integers(0, 10**6))
def test_no_image_goes_unaccounted_for_and_no_test_folder_is_trained_on(tmp_path_factory, seed):
    draw, names = random.Random(seed), "owl wren train test val images masks data 2024 birds".split()
    files = {"/".join(draw.choices(names, k=draw.randint(0, 3))) + f"/{n}.png" for n in range(draw.randint(1, 6))}
    root = tree(" ".join(f"./{file}" for file in files), root=tmp_path_factory.mktemp("tree"))
    try:
        source = read(root)
    except vitcl.DataError as error:
        assert "\n" in str(error), "a refusal shows what it found, or what to do"
        return
    used = sum(len(images or ()) for images in (source.train, source.test, source.validation))
    assert used + sum(map(len, source.left_out.values())) == len(files)
    assert not {"images", "masks", "val"} & set(source.train.classes)
    for image, label in zip(source.train.pictures, source.train.labels, strict=True):
        assert not {"test", "val"} & set(image.relative_to(root).parts) - {source.train.classes[label]}


FLAT = "images/{1,2,3,4,5}.png"
ROWS = ["1.png,owl", "2.png,owl", "3.png,wren", "4.png,wren"]


COCO = {
    "images": [{"id": n, "file_name": f"{n}.png"} for n in (1, 2, 3, 4)],
    "annotations": [{"image_id": n, "category_id": 7 + n // 3} for n in (1, 2, 3, 4)],
    "categories": [{"id": 7, "name": "owl"}, {"id": 8, "name": "wren"}],
}


def csv(header, rows=ROWS, more=None):
    return "\n".join([header, *(rows if more is None else map(",".join, zip(rows, more, strict=True)))])


@pytest.mark.parametrize(
    ("files", "tables", "expected"),
    [
        (FLAT, {"labels.csv": csv("filename,label")}, BOTH),
        (FLAT, {"a/b.tsv": csv("Image Name,Species").replace(",", "\t")}, BOTH),
        (FLAT, {"labels.csv": csv("id,breed").replace(".png", "")}, BOTH),
        (FLAT, {"labels.csv": csv(",file,kind", [f"{n},{row}" for n, row in enumerate(ROWS)])}, BOTH),
        (FLAT, {"labels.csv": csv("path,label", [f"C:\\work\\images\\{row}" for row in ROWS])}, BOTH),
        ("summer/{1,2,3,4}.png", {"labels.csv": csv("file,label")}, BOTH),
        (FLAT, {"_classes.csv": "filename, owl, wren\n1.png,1,0\n2.png,1,0\n3.png,0,1\n4.png,0,1"}, BOTH),
        (FLAT, {"train.csv": csv("id,label"), "test.csv": "id\n5.png", "sample_submission.csv": "id,label\n5,x"}, BOTH),
        (FLAT, {"x_train.csv": csv("id,dx"), "x_val.csv": "id,dx\n5.png,owl", "all.csv": csv("id,dx")}, SPLIT),
        (FLAT, {"labels.csv": csv("file,label", [*ROWS, "5.png,owl"]), "test.txt": "5.png\n"}, SPLIT),
        (FLAT, {"train.csv": csv("file,label", [*ROWS, "5.png,owl"]), "test.csv": "file,label\n5.png,owl"}, SPLIT),
        ("train/{1,2,3,4}.png test/1.png", {"train.csv": csv("id,label"), "test.csv": "id,label\n1,owl"}, SPLIT),
        ("train/{1,2,3,4}.png test/5.png", {"labels.csv": csv("file,label", [*ROWS, "5.png,owl"])}, SPLIT),
        (
            "train/{1,2,3,4}.png test/1.png",
            {
                "train/metadata.csv": csv("file_name,label"),
                "test/metadata.jsonl": '{"file_name": "1.png", "label": "owl"}\n',
            },
            SPLIT,
        ),
        (FLAT, {"a.csv": csv("file,label", [*ROWS, "5.png,owl"]), "b.csv": "file,set\n5.png,test"}, SPLIT),
        (FLAT, {"a.csv": "file,bus,train,Unlabeled\n1.png,1,0,0\n2.png,0,1,0\n3.png,0,0,1"}, "bus:1 train:1"),
        # Lists and JSON
        (FLAT, {"labels.csv": "\n".join(ROWS)}, BOTH),
        (FLAT, {"train.txt": "\n".join(ROWS).replace(",", " "), "val.txt": "images/5.png owl"}, SPLIT),
        (
            FLAT,
            {"gt.txt": "# name class\n" + "\n".join(ROWS).replace(",", "  ").replace("owl", "snowy owl")},
            "snowy owl:2 wren:2",
        ),
        (FLAT, {"a.json": json.dumps(dict(row.split(",") for row in ROWS))}, BOTH),
        (FLAT, {"a.json": json.dumps({"owl": ["1.png", "2.png"], "wren": ["3.png", "4.png"]})}, BOTH),
        (FLAT, {"a.json": json.dumps({"version": 1, "labels": [row.split(",") for row in ROWS]})}, BOTH),
        (FLAT, {"a.json": json.dumps({"classes": ["owl", "wren"], "labels": {"1": 0, "2": 0, "3": 1, "4": 1}})}, BOTH),
        (FLAT, {"a.json": json.dumps({"train": [row.split(",") for row in ROWS], "test": [["5.png", "owl"]]})}, SPLIT),
        (
            FLAT,
            {
                "a.json": json.dumps(
                    [
                        {"id": row[0], "data": {"image": f"/up/images/{row[:5]}"}, "tags": [{"choices": [row[6:]]}]}
                        for row in ROWS
                    ]
                )
            },
            BOTH,
        ),
        (FLAT, {"coco.json": json.dumps(COCO)}, BOTH),
        # Beside class folders
        (f"{BIRDS} wren/3.png", {"train.txt": "owl/1.png 0\nowl/2.png 0\nwren/1.png 1\nwren/2.png 1"}, BOTH),
        (
            "{n01,n02}/{1,2}.png",
            {"a.csv": "file,label\nn01/1.png,owl\nn01/2.png,owl\nn02/1.png,wren\nn02/2.png,wren"},
            BOTH,
        ),
        (f"train/{BIRDS} test/7.png", {"test.csv": "file,label\ntest/7.png,owl"}, SPLIT),
        ("2023/{1,3}.png 2024/{2,4}.png", {"a.csv": csv("file,label")}, BOTH),
        (
            BIRDS,
            {
                "sums.txt": "".join(
                    f"{n}f0a  {name}/{n % 2 + 1}.png\n" for n, name in enumerate(["owl"] * 2 + ["wren"] * 2)
                )
            },
            BOTH,
        ),
        (BIRDS, {"CREDITS.txt": "owl/1.png Ann\nowl/2.png Bo\nwren/1.png Ann\nwren/2.png Bo"}, BOTH),
        (BIRDS, {"info.csv": "file,photographer,blur\nowl/1.png,Ann,0.5\nowl/2.png,Bo,0.5\nwren/1.png,Ann,0.2"}, BOTH),
        (BIRDS, {"history.csv": "epoch,loss\n1,0.9\n2,0.5", "classes.csv": "id,class\n1,owl\n2,wren"}, BOTH),
        (f"train/{BIRDS} train/owl/3.png val/owl/4.png", {"test.txt": "train/owl/3.png"}, SPLIT),
        (f"{BIRDS} owl/3.png", {"all.csv": "file,class,set\nowl/3.png,0,test\nwren/1.png,1,train"}, SPLIT),
        (f"{BIRDS} owl/3.png", {"split.csv": "file,split\nowl/3.png,val\nowl/1.png,train"}, SPLIT),
        (f"{BIRDS} owl/3.png", {"test.csv": "owl/3.png,owl"}, SPLIT),
        (BIRDS, {"credits.csv": "file,author\nowl/1.png,Ann\nwren/1.png,Ann"}, BOTH),
        (BIRDS, {"answers.csv": "path,label,score\nowl/1.png,wren,0.5\nwren/1.png,wren,0.9"}, BOTH),
        (BIRDS, {"classes.csv": "class,latin\nowl,Strix", "old.csv": b"caf\xe9"}, BOTH),
        # Parquet
        ("", {"data/train-0-of-1.parquet": parquet([0, 0, 1, 1]), "data/test-0-of-1.parquet": parquet([-1])}, BOTH),
        ("logo.png", {"x/train/0.parquet": parquet([0, 0, 1, 1]), "x/validation/0.parquet": parquet([0])}, SPLIT),
        ("", {"birds_train.parquet": parquet([0, 0, 1, 1]), "birds_test.parquet": parquet([0])}, SPLIT),
        ("", {"all.parquet": parquet([0, 0, 1, 1, 0], subset=[*["train"] * 4, "test"])}, SPLIT),
        ("", {"a.parquet": parquet([["owl"], ["owl"]], None), "b.parquet": parquet(["wren"] * 2, None)}, BOTH),
    ],
)
def test_a_table_in_a_folder_is_read(files, tables, expected):
    assert counts(read(tree(files, tables))) == expected


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [
        ("set", "Train", "TEST"),
        ("Data Set", "train", "valid"),
        ("anything", "training", "dev"),
        ("is_valid", "False", "True"),
        ("isTest", "0", "1"),
        ("held_out", "no", "yes"),
        ("use_for_training", "yes", "no"),
        ("test", "", "x"),
        ("is_training_image", "1", "0"),
    ],
)
def test_a_split_column_is_found_by_its_values(column, train, test):
    tree(FLAT, {"labels.csv": csv(f"file,label,{column}", [*ROWS, "5.png,owl"], [*[train] * 4, test])})
    assert counts(read()) == counts(read("data/labels.csv")) == SPLIT
    assert counts(read(split_column="none")) == "owl:3 wren:2"


def test_a_missing_image_is_not_replaced_by_a_namesake():
    tree("{1,2,3}.png old/4.png", {"labels.csv": csv("file,label")})
    assert str(read().train.pictures[3]) == "data/4.png"
    tree("train/{1,2,3}.png test/4.png", {"train.csv": csv("file,label")}, root="other")
    assert str(read("other").train.pictures[3]) == "other/4.png"


def test_a_table_given_by_itself_keeps_a_list_beside_it_and_counts_what_it_omits():
    tree("images/{1,2,3,4,5,6}.png", {"labels.csv": csv("file,kind", [*ROWS, "5.png,owl"]), "test.txt": "5.png"})
    source = read("data/labels.csv")
    assert counts(source) == SPLIT and "6.png" in told(source) and "'kind' is taken for the labels" in told(source)


def test_a_column_that_may_be_a_split_is_pointed_out_and_two_that_disagree_are_refused():
    source = read(tree(FLAT, {"labels.csv": csv("file,label,fold", more="0101")}))
    assert "'fold' looks like a split" in told(source) and "1 image that no table lists" in told(source)
    tree("", {"labels.csv": csv("file,label,a,b", more=["train,train", "train,test", "test,train", "train,train"])})
    assert counts(following("split_column", refusal())) == "owl:2 wren:1 | wren:1"


def test_columns_are_chosen_by_setting_when_they_cannot_be_inferred():
    message = refusal(tree(FLAT, {"labels.csv": csv("file,common name,site", more="aabb")}))
    assert "site: a, b" in message and counts(following("label_column", message)) == BOTH
    assert "Did you mean 'site'" in refusal(label_column="sight")

    tree("", {"labels.csv": csv("left,label,right", more=["5.png", "4.png", "3.png", "2.png"])})
    assert counts(following("image_column", refusal())) == BOTH
    with pytest.raises(vitcl.SettingsError, match="label_column=breed has no effect"):
        read(tree(BIRDS, root="plain"), label_column="breed")


def test_a_table_that_contradicts_the_folders_is_refused_until_one_is_chosen():
    message = refusal(tree(BIRDS, {"labels.csv": "file,label\nowl/1.png,owl\nowl/2.png,wren"}))
    assert counts(following("label_column", message)) == "owl:1 wren:1"
    assert counts(following("folders_are_classes", message)) == BOTH


EVENTS = "lake/{1,3}.png wood/{2,4}.png"


@pytest.mark.parametrize(
    "table",
    [
        {"a.csv": csv("file,species")},
        {"a.txt": "\n".join(ROWS)},
        {"a.json": json.dumps(dict(row.split(",") for row in ROWS))},
    ],
)
def test_a_table_in_any_form_is_never_passed_over_for_the_folders(table):
    assert {*map(counts, readings(refusal(tree(EVENTS, table))).values())} == {BOTH, "lake:2 wood:2"}


def test_splits_in_a_column_may_have_any_names():
    tree(FLAT, {"a.csv": csv("file,label,split", [*ROWS, "5.png,owl"], [*["lernen"] * 4, "prüfen"])})
    assert counts(following("test_split", refusal())) == SPLIT
    tree("", {"a.csv": csv("file,label,fold", [*ROWS, "5.png,owl"], "12120")})
    assert counts(read(split_column="fold", test_split=0)) == SPLIT


@pytest.mark.parametrize(
    ("files", "tables", "words"),
    [
        (EVENTS, {"a.csv": csv("file,label").replace("owl", "é").encode("cp1252")}, "a.csv is not UTF-8"),
        (EVENTS, {"a.json": '{"1.png": "owl", "2.png": "owl", "3.png": "wren",'}, "a.json as JSON"),
        (EVENTS, {"a.xml": "".join(f'<image name="{n}.png" tag="owl"/>' for n in range(5))}, "a.xml"),
        (EVENTS, {"labels.xls": b"\xd0\xcf\0\0"}, "labels.xls"),
        (BIRDS, {"a.csv": "file,label\nowl/1.png,wren\nwren/1.png,owl"}, "disagree with a.csv"),
        (FLAT, {"a.csv": csv("file,label", [*ROWS, "5.png,owl wren"])}, "'owl wren'"),
        (FLAT, {"labels.csv": csv("file,label"), "labels_old.csv": csv("file,label")}, "label the same images"),
        ("{a,b}/images/{1,2,3,4}.png", {"labels.csv": csv("file,label")}, "could be any of"),
        (FLAT, {"boxes.csv": "file,class,xmin\n1.png,owl,3\n1.png,wren,9"}, "each box"),
        (FLAT, {"metadata.csv": csv("file_name,width")}, "label_column=width"),
        ("{test,control}/1.png", {"a.csv": "file,label\ntest/1.png,a\ncontrol/1.png,b"}, "split_column=none"),
        (FLAT, {"labels.csv": b"file,label\n1.png,caf\xe9"}, "CSV UTF-8"),
        ("", {f"{name}/train-0.parquet": parquet([0, 1]) for name in ("full", "cropped")}, "a version"),
        ("", {"test-0.parquet": parquet([0, 1])}, "no train split"),
        ("", {"train.parquet": parquet([[0, 1]])}, "several labels"),
        ("", {"train.parquet": parquet([0, 7])}, "outside its 2 classes"),
    ],
)
def test_unclear_tables_are_refused(files, tables, words):
    assert words in refusal(tree(files, tables))
