"""Folders as people and publishers arrange them. Each is read rightly, or refused with words that work."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees import counts, following, parquet, read, refusal, told, tree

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
        ("{owl,wren}/{male,female}/1.png", BOTH),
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
        ("train/{cat,dog}.{1,2}.jpg test/1.jpg samples/1.jpg", "label_from_name=true"),
        ("images/{1,2}.jpg", "no class folders"),
        ("images_00{1,2}/{1,2}.jpg", "parts of a data set"),
        (f"images/{BIRDS} docs/figure.png", "give data/images"),
        (f"{BIRDS} annotations/1.png", "not classes: annotations"),
        (f"{BIRDS} test/{BIRDS}", "not classes: test"),
        (f"{BIRDS} unlabeled/1.png", "not classes: unlabeled"),
        (f"train/{BIRDS} extra/{BIRDS}", "give data/"),
        ("{colour,grey}/{finch,owl,wren}/1.png", "give data/colour"),
        (f"{BIRDS} my_copy/{BIRDS}", "not classes: my_copy"),
        (f"{{Trainingsdaten,Testdaten}}/{BIRDS}", "parts of a data set"),
        (f"{{2023,2024}}/{BIRDS}", "parts of a data set"),
        (f"split{{1,2}}/{{train,test}}/{BIRDS}", "parts of a data set"),
        ("{amazon,webcam}/images/{bike,desk,mug}/1.png", "parts of a data set"),
        ("skin_images_part_{1,2}/1.png", "parts of a data set"),
        (f"plants/train/{BIRDS} test/test/1.png", "give data/plants"),
        ("{owl,wren}_{train,test}/1.png", "train/CLASS"),
        ("{train,test}.zip", "Unpack data/test.zip"),
        (f"test/{BIRDS}", "no train split"),
    ],
)
def test_a_tree_that_could_be_misread_is_refused(files, words):
    assert words in refusal(tree(files))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("{gloves,masks}/1.png", "gloves:1 masks:1"),
        ("{train,test}/1.png", "test:1 train:1"),
        ("train/1.png", "train:1"),
        ("{train,test}/{gloves,masks}/1.png", "gloves:1 masks:1 | gloves:1 masks:1"),
        ("{owl,wren}/{a,b,c}/1.png", "owl:3 wren:3"),
    ],
)
def test_folders_can_be_declared_the_classes(files, expected):
    assert counts(following("folders_are_classes", refusal(tree(files)))) == expected


def test_a_lone_folder_of_folders_says_how_it_was_taken_and_a_known_class_settles_it():
    source = read(tree("owl/{garden,forest}/{1,2}.png"))
    assert counts(source) == "forest:2 garden:2" and "folders_are_classes=true" in told(source)
    assert counts(read(folders_are_classes=True)) == counts(read(known=["owl"])) == "owl:4"
    assert counts(read(tree("train/1.png", root="more"), known=["bus", "train"])) == "train:1"


def test_cub_is_refused_for_its_split_and_read_as_the_refusal_advises():
    tree(f"attributes.txt CUB/images/{BIRDS} segmentations/{BIRDS}", {"CUB/train_test_split.txt": "1 0\n2 1\n"})
    assert "not classes: segmentations" in refusal() and "give data/CUB" in refusal()
    message = refusal("data/CUB")
    assert "train_test_split.txt" in message
    assert counts(read(re.search(r"give (\S+),", message)[1])) == counts(read("data/CUB", split_column="none")) == BOTH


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
        # Beside class folders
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

    tree("", {"labels.csv": csv("left,label,right", more=["5.png"] * 4)})
    assert counts(following("image_column", refusal())) == BOTH
    with pytest.raises(vitcl.SettingsError, match="label_column=breed has no effect"):
        read(tree(BIRDS, root="plain"), label_column="breed")


def test_a_table_that_contradicts_the_folders_is_refused_until_one_is_chosen():
    message = refusal(tree(BIRDS, {"labels.csv": "file,label\nowl/1.png,owl\nowl/2.png,wren"}))
    assert counts(following("label_column", message)) == "owl:1 wren:1"
    assert counts(following("folders_are_classes", message)) == BOTH


@pytest.mark.parametrize(
    ("files", "tables", "words"),
    [
        (FLAT, {"labels.csv": csv("file,label"), "labels_old.csv": csv("file,label")}, "both label"),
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
