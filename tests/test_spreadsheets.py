import unicodedata
from pathlib import Path

import openpyxl
import pytest
from helpers import tiny_run, write_classes
from trees import counts, read, refusal, tree

import vitcl
from vitcl.data.sources import open_source

EXPECTED = [("photos/café/0.png", "café"), ("photos/owl, snowy/0.png", "owl, snowy")]


@pytest.fixture(autouse=True)
def photos(isolated):
    write_classes("album/photos", ["café", "owl, snowy"])


def table(text, encoding="utf-8", name="album/labels.csv"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'path,label\nphotos/café/0.png,café\n"photos/owl, snowy/0.png","owl, snowy"\n',
        "sep=;\r\nPATH;Label\r\nphotos\\café\\0.png;café\r\n;\r\n\r\nphotos\\owl, snowy\\0.png;owl, snowy\r\n;;;\r\n",
        "Birds, 2026\n\n\tClass\tnotes\t File Name \n1\t café \t\tphotos/café/0.png\n"
        "2\towl, snowy\tx\tphotos/owl, snowy/0.png",
        'image, category\rphotos/café/0.png, café\r"photos/owl, snowy/0.png", "owl, snowy"',
        unicodedata.normalize("NFD", "path|label\nphotos/café/0.png|café\nphotos/owl, snowy/0.png|owl, snowy\n"),
    ],
    ids=["plain", "excel", "titled", "spaced", "decomposed"],
)
def test_a_table_is_read_as_spreadsheets_save_it(text, encoding):
    train = open_source(table(text, encoding)).train
    found = [(path, train.classes[label]) for path, label in zip(train.pictures, train.labels, strict=True)]
    assert found == [(Path("album", path), label) for path, label in EXPECTED]


def labelled(*labels):
    return table("path\tlabel\n" + "".join(f"x{row}.png\t{label}\n" for row, label in enumerate(labels)))


def test_labels_stay_as_written():
    assert set(read(labelled("007", "NA", "1.0", "-1", "None")).train.classes) == {"007", "NA", "1.0", "-1", "None"}
    names = ["007", "7", "NA", "1.0", "na", "#N/A"]
    assert set(read(labelled(*names), labels="verbatim").train.classes) == set(names)


@pytest.mark.parametrize(
    "twins", [("1", "1.0", "01"), ("owl", "Owl", "OWL "), ("snowy owl", "snowy_owl", "Snowy  owl")]
)
def test_one_label_typed_in_several_ways_is_refused_or_merged(twins):
    file = labelled(twins[0], *twins, "wren")
    assert "labels=merge" in refusal(file) and counts(read(file, labels="merge")) == f"{twins[0]}:4 wren:1"


@pytest.mark.parametrize("label", ["#N/A", "#REF!", "#DIV/0!", "NaN", "['owl', 'wren']", "owl;wren", "owl, heron"])
def test_an_error_or_a_list_is_not_a_class(label):
    assert repr(label) in refusal(labelled("owl", "wren", label))


def test_a_workbook_with_a_title_notes_and_a_sheet_for_each_split():
    book = openpyxl.Workbook()
    book.active.append(["Labelled in May"])
    for title, rows in {"Train": [("0.png", 7), ("1.png", 7.0), (), ("2.png", "NA")], "Test": [("3.png", 7)]}.items():
        sheet = book.create_sheet(title)
        for row in [("Birds",), (), ("File name", "Class"), *rows]:
            sheet.append(row and (f"café/{row[0]}" if row[0].endswith("png") else row[0], *row[1:]))
    book.save("album/labels.xlsx")
    assert counts(read("album/labels.xlsx")) == "7:2 NA:1 | 7:1"

    book["Train"]["B4"] = "#DIV/0!"
    book.save("album/labels.xlsx")
    assert "missing values" in refusal("album/labels.xlsx")
    assert "Excel workbook" in refusal(table("text", name="a.xlsx")) and ".xlsx" in refusal(table("", name="a.xls"))


def test_a_table_in_a_folder_of_annotations_finds_the_images_beside_it():
    tree("images/{1,2}.png", {"annotations/labels.csv": "id,label\n1,owl\n2,wren"})
    assert all(image.is_file() for image in read("data/annotations/labels.csv").train.pictures)


def test_a_run_takes_a_table_with_splits():
    rows = [
        f"photos/{name}/{i}.png;{name};{'Test' if i == 3 else 'train'}"
        for name in ("café", "owl, snowy")
        for i in range(4)
    ]
    result = tiny_run(data=table("\n".join(["path;label;split", *rows])), classes=2)
    assert (result.train_counts, result.test_counts, result.notes) == ([6], [2], [])


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("path,label\n", "utf-8", "no rows"),
        ("path,label,Label\na,b,c\n", "utf-8", "two columns named 'label'"),
        ("path,label\na.png\n,owl\n", "utf-8", r"(?s)line 2: it has no label.*line 3: it has no path"),
        ("path,label\na.png,owl, snowy\n", "utf-8", "line 2: it has more cells"),
        ('path,label\na.png,"owl\nb.png,wren\n', "utf-8", "line 3: .* quote"),
        ("path,label,split\na.png,owl,later\n", "utf-8", "splits are for testing: 'later'"),
        ("path,label\na.png,café\n", "cp1252", "CSV UTF-8"),
    ],
)
def test_a_faulty_table_is_explained(text, encoding, message):
    with pytest.raises(vitcl.DataError, match=message):
        open_source(table(text, encoding))


def birds_with(column, cells):
    """A table of twelve owls and wrens, with one more column."""
    files = sorted(write_classes("photos", ["owl", "wren"], count=6).rglob("*.png"))
    rows = (f"{file},{file.parent.name},{cells[at % len(cells)]}" for at, file in enumerate(files))
    Path("birds.csv").write_text("\n".join([f"file,bird,{column}", *rows]))
    return open_source("birds.csv")


def test_dates_with_dots_are_not_taken_for_labels():
    assert birds_with("taken", ["12.03.2024", "13.03.2024"]).train.classes == ("owl", "wren")


def test_a_column_of_splits_is_used_though_its_name_begins_as_a_predictions_does():
    source = birds_with("predefined_split", ["train", "train", "test"])
    assert (len(source.train), len(source.test)) == (8, 4)
