"""Removing, renaming, correcting, merging and undoing, each against a model that was taught that way from the start."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import EVERY_METHOD, FIXTURES, assert_identical, lesson, moments_of, pairs, snapshot, state, write_classes
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import vitcl
from vitcl.learner.model_folder import describe_model, undo_change
from vitcl.models.checkpoints import write_toy_checkpoint

# With 32 random features, the ridge has more images than features, and so keeps running sums.
EXACT = {
    "dual": {"method": "ranpac"},
    "primal": {"method": "ranpac", "random_features": 32},
    "holdout": {"method": "ranpac", "ridge": "holdout"},
    "means": {"method": "nearest-mean"},
}
every_exact = pytest.mark.parametrize("variant", EXACT)


@pytest.fixture(scope="module")
def taught(tiny_settings):
    def teach(variant, *lessons, **changes):
        chosen = EXACT.get(variant, {"method": variant})
        learner = vitcl.Learner(**tiny_settings(chosen["method"]) | chosen | changes)
        for images in lessons:
            learner.learn(images, progress=False)
        return learner

    return teach


def named(images, names):
    """The same images, with some classes under other names."""
    labels = [images.classes[label] for label in images.labels]
    return list(images.pictures), [names.get(label, label) for label in labels]


def assert_alike(ours, theirs, digits):
    assert sorted(ours.classes) == sorted(theirs.classes)
    assert ours.info()["images_learned"] == theirs.info()["images_learned"]
    assert ours.threshold == pytest.approx(theirs.threshold, abs=1e-4)
    for one, other in zip(*(each.predict(digits.test.pictures[:30], top=10) for each in (ours, theirs)), strict=True):
        assert dict(one.top) == pytest.approx(dict(other.top), abs=2e-3)
        assert one.novelty == pytest.approx(other.novelty, abs=1e-4)


def reopened(learner):
    learner.save("copy", force=True)
    return vitcl.Learner.load("copy", device="cpu")


@every_exact
def test_a_removed_class_was_never_learned(taught, digits, variant):
    learner = reopened(taught(variant, lesson(digits, "012"), lesson(digits, "3"), lesson(digits, "45")))
    assert_alike(reopened(learner.remove("1", "3")), taught(variant, lesson(digits, "0245")), digits)
    assert_alike(learner.learn(lesson(digits, "16")), taught(variant, lesson(digits, "012456")), digits)


@every_exact
def test_joined_classes_were_always_one(taught, digits, variant):
    learner = taught(variant, lesson(digits, "012"), lesson(digits, "34")).rename("0", "4", merge=True)
    wanted = taught(variant, named(lesson(digits, "01234"), {"0": "4", "1": "one"}))
    assert_alike(reopened(learner.rename("1", "one")), wanted, digits)


@every_exact
def test_teaching_the_corrected_folder_moves_its_images(taught, digits, variant, capsys):
    learner = taught(variant, lesson(digits, "01"), named(lesson(digits, "234"), {"2": "3", "3": "2", "4": "for"}))
    capsys.readouterr()
    learner.learn(lesson(digits, "234"))
    said = capsys.readouterr().err
    assert "Moved 36 images" in said and "12 from for to 4" in said and "No image is left in for" in said
    assert_alike(reopened(learner), taught(variant, lesson(digits, "01234")), digits)


@every_exact
def test_two_sites_merge_into_the_model_of_both(taught, digits, variant):
    north, south = taught(variant, lesson(digits, "012", 12)), taught(variant, lesson(digits, "23", 16))
    before = state(south)
    wanted = taught(variant, lesson(digits, "01", 12), lesson(digits, "23", 16))
    assert_alike(reopened(north.merge(south, south)), wanted, digits)
    assert_identical(state(south), before)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(["learn", "remove", "join", "merge"]), *[st.integers(0, 4)] * 2), max_size=6))
def test_any_sequence_of_edits_gives_the_model_of_its_outcome(taught, digits, edits):
    """Each lesson uses the names that the model has by then, since an old name would mean the class that it joined."""

    def labelled(labels):
        return [digits.train.pictures[row] for row in labels], list(labels.values())

    labels = {row: "abc"[row % 3] for row in range(27)}
    learner, joined = taught("primal", labelled(labels)), set()
    for edit, first, second in edits:
        one, other = (learner.classes[index % len(learner.classes)] for index in (first, second))
        if edit in ("learn", "merge"):
            more = {row: "abcde"[(row // 4 + second) % 5] for row in range(10 * first, 10 * first + 12)}
            more = {row: name + "'" * (name in joined) for row, name in more.items()}
            learner.learn(labelled(more)) if edit == "learn" else learner.merge(taught("primal", labelled(more)))
            labels |= more
        elif one != other and "'" not in one:
            joined |= {one} if edit == "join" else set()
            learner.remove(one) if edit == "remove" else learner.rename(one, other, merge=True)
            labels = {r: other if n == one else n for r, n in labels.items() if edit == "join" or n != one}
    assert_alike(learner, taught("primal", labelled(labels)), digits)


@pytest.mark.parametrize("method", ["ranpac", "nearest-mean"])
def test_a_label_moves_even_without_kept_features(taught, digits, method):
    learner = taught(method, named(lesson(digits, "012"), {"0": "1", "1": "0"}), keep_features=False)
    learner.learn(lesson(digits, "01"))
    wanted = taught(method, lesson(digits, "012"), keep_features=False)
    assert learner.info()["classes"] == wanted.info()["classes"] and learner.threshold is None
    assert learner.evaluate(digits.test).pairs == wanted.evaluate(digits.test).pairs


def test_a_method_that_cannot_move_a_label_names_one_that_can(taught, digits, capsys):
    taught("finetune", lesson(digits, "01"), named(lesson(digits, "0"), {"0": "1"}))
    assert "cannot take back the earlier label" in (said := capsys.readouterr().err) and "ranpac" in said


def test_unlike_models_are_not_merged_and_the_difference_is_named(taught, digits, tiny_settings):
    learner, images = taught("dual", lesson(digits, "01")), lesson(digits, "23")
    before, toy = state(learner), tiny_settings("ranpac")["backbone"]
    for other, reason in [
        (taught("means", images), "method=ranpac in one and nearest-mean in the other"),
        (taught("primal", images), "random_features=128 in one and 32"),
        (taught("dual", images, seed=3), "seed=0 in one and 3"),
        (taught("dual", images, fit="crop"), "fit=whole in one and crop"),
        (
            taught("dual", images, backbone=write_toy_checkpoint(Path("other"), depth=1)),
            "backbone=.* in one and .*other",
        ),
        (taught("dual", images, keep_features=False), "keeps its images' features"),
        (taught("dual", images, adapter=True, epochs=1), "adapter=true"),
        (taught("icarl", images), "this icarl model does not.*ranpac"),
    ]:
        with pytest.raises(vitcl.SettingsError, match=reason):
            learner.merge(other)
    assert_identical(state(learner), before)
    assert learner.merge(taught("dual", images, backbone=shutil.copytree(toy, "moved"))).classes == list("0123")


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_every_method_renames_stops_answering_learns_on_and_undoes(taught, digits, method, capsys):
    learner, probes = taught(method, lesson(digits, "012", 4)), digits.test.pictures[:5]
    learner.save("model")
    first, answers = snapshot("model"), learner.predict(probes, top=9)

    learner.rename("0", "zero").remove("1").save("model")
    assert ("not unlearning" in capsys.readouterr().err) == (
        method not in ("ranpac", "nearest-mean", "layup", "multiview", "fecam", "anacp")
    )
    for found in (learner := vitcl.Learner.load("model")).predict(probes, top=9):
        assert set(dict(found.top)) == {"zero", "2"} and sum(dict(found.top).values()) == pytest.approx(1)
    assert learner.info()["images_learned"] == 8 and learner.info()["images_kept"] <= 8

    more = named(lesson(digits, "0123" if method.startswith("joint") else "13", 4), {"0": "zero"})
    learner.learn(more, progress=False).save("model")
    assert vitcl.Learner.load("model").classes == ["zero", "2", "1", "3"]

    assert "learned" in undo_change(Path("model")) and "removed 1" in undo_change(Path("model"))
    assert vitcl.Learner.load("model").predict(probes, top=9) == answers
    assert snapshot("model") == first | {Path("model/.learning"): b""}


@pytest.mark.parametrize("method", ["ranpac", "icarl", "fcl-vit"])
def test_a_format_1_model_is_renamed_stops_answering_and_goes_back(cli, digits, method):
    shutil.copytree(FIXTURES / "format-1/backbone", "backbone")
    shutil.copytree(FIXTURES / "format-1/models" / method, "old")
    before = vitcl.Learner.load("old").predict(digits.test.pictures[:3], top=4)
    assert cli("rename", "old", "0", "zero").returncode == 0
    assert "not unlearning" in cli("remove", "old", "1").stderr
    assert vitcl.Learner.load("old").classes == ["zero", "2", "3"]
    for refused in (cli("rename", "old", "2", "3", "--merge"), cli("merge", "both", "old", "old"), cli("audit", "old")):
        assert refused.returncode == 2 and "method=ranpac" in refused.stderr
    assert [cli("undo", "old").returncode for _ in range(3)] == [0, 0, 2]
    assert vitcl.Learner.load("old").predict(digits.test.pictures[:3], top=4) == before


@pytest.fixture
def birds(cli, tiny_settings):
    cli("learn", "birds", write_classes("january", ["owl", "wren", "secret"]), *pairs(tiny_settings("ranpac")))
    assert cli("learn", "birds", write_classes("february", ["heron"])).returncode == 0
    return Path("birds")


def test_removing_a_class_deletes_its_exemplars(taught, digits):
    learner = taught("icarl", lesson(digits, "012", 4)).remove("1")
    exemplars = learner.method.exemplars(("0", "1", "2"))
    assert sorted(exemplars.labels.tolist()) == [0] * 4 + [2] * 4


def test_the_history_is_bounded_and_listed(birds, cli):
    for number in range(7):
        cli("rename", birds, f"owl{number or ''}", f"owl{number + 1}")
    listed = [line for line in cli("info", birds).stdout.splitlines() if "renamed" in line]
    assert [line.split()[-1] for line in listed] == ["owl7", "owl6", "owl5", "owl4", "owl3"]
    assert len(list(Path().rglob("weights-*"))) == 1  # a rename copies no weights
    cli("set", birds, "undo_steps=1")
    cli("remove", birds, "wren")
    assert len(list(Path().rglob("weights-*"))) == 2 and len(describe_model(birds)["history"]) == 1


def test_redo_brings_back_what_undo_took_until_something_else_changes(birds, cli):
    before = snapshot(birds)
    cli("rename", birds, "owl", "tawny")
    after = snapshot(birds)
    assert [cli("undo", birds).returncode for _ in range(3)] == [0, 0, 2]
    assert "heron" not in vitcl.Learner.load(birds).classes
    assert "heron" in cli("redo", birds).stdout and snapshot(birds) == before
    assert "renamed owl" in cli("redo", birds).stdout and snapshot(birds) == after
    assert "nothing to redo" in cli("redo", birds).stderr
    cli("undo", birds)
    cli("remove", birds, "wren")
    assert "nothing to redo" in cli("redo", birds).stderr


def images_of(folder):
    return {name: facts["images"] for name, facts in vitcl.Learner.load(folder).info()["classes"].items()}


def test_a_rename_holds_when_the_folder_is_taught_again(birds, cli):
    cli("rename", birds, "owl", "tawny")
    cli("rename", birds, "tawny", "tawny owl")
    cli("rename", birds, "secret", "wren", "--merge")
    assert cli("learn", birds, write_classes("january", ["owl", "secret"], 6)).returncode == 0
    assert images_of(birds) == {"tawny owl": 6, "wren": 10, "heron": 4}


def test_a_setting_lasts_one_command_unless_it_is_saved(birds, cli):
    before = vitcl.Learner.load(birds).info()["known_share"]
    assert cli("rename", birds, "owl", "tawny", "--set", "known_share=0.5").returncode == 0
    assert vitcl.Learner.load(birds).info()["known_share"] == before
    assert cli("set", birds, "known_share=0.5").returncode == 0
    assert vitcl.Learner.load(birds).info()["known_share"] == 0.5 and "known_share=0.5" in cli("undo", birds).stdout


def test_names_that_differ_in_case_are_treated_across_lessons_and_models_as_within_one(birds, cli, tiny_settings):
    cli("learn", "coast", write_classes("march", ["Owl"]), *pairs(tiny_settings("ranpac")))
    for refused in (cli("learn", birds, "march"), cli("merge", "both", birds, "coast")):
        assert refused.returncode == 2 and "labels=merge" in refused.stderr
    assert cli("merge", "both", birds, "coast", "--set", "labels=merge").returncode == 0
    assert cli("learn", birds, "march", "labels=merge").returncode == 0
    for folder in (birds, "both"):
        assert images_of(folder) == {"owl": 8, "secret": 4, "wren": 4, "heron": 4}


def test_a_save_that_would_lose_lessons_is_refused_and_a_script_can_run_twice(taught, digits):
    def script():
        (learner := taught("means", lesson(digits, "01"))).save("model")
        learner.learn(lesson(digits, "2"), progress=False).save("model")

    script()
    script()
    vitcl.Learner.load("model").learn(lesson(digits, "3"), progress=False).save("model")
    before, other = snapshot("model"), taught("means", lesson(digits, "45"))
    for losing in (script, lambda: other.save("model")):
        with pytest.raises(vitcl.FolderError, match=r"holds another model.*force=True"):
            losing()
    assert snapshot("model") == before
    other.save("model", force=True)
    assert undo_change(Path("model")) and vitcl.Learner.load("model").classes == list("0123")


def test_a_lesson_that_changes_nothing_is_not_a_step(birds, cli):
    before = snapshot(birds)
    assert "learned already" in cli("learn", birds, "february").stdout and snapshot(birds) == before


def test_a_kill_during_an_undo_or_an_edit_leaves_a_whole_model(birds, cli, monkeypatch):
    for line, outcomes in [(["remove", birds, "owl"], {4, 3}), (["undo", birds], {3, 4}), (["undo", birds], {4, 3})]:
        found = set()
        for folder in moments_of(lambda line=line: cli(*line), monkeypatch, birds):
            found.add(len(vitcl.Learner.load(folder).classes))
            while describe_model(folder)["history"]:
                undo_change(folder)
            assert vitcl.Learner.load(folder).classes == ["owl", "secret", "wren"]
        assert found == outcomes


def test_an_undo_to_a_damaged_version_changes_nothing(birds, cli):
    next(Path(describe_model(birds)["history_folder"]).glob("weights-*")).write_text("")
    before = snapshot(birds)
    assert "Nothing was undone" in cli("undo", birds).stderr and snapshot(birds) == before


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("remove birds owl wern", "no class 'wern'. Did you mean 'wren'?"),
        ("remove birds wern --purge", "no class 'wern'"),
        ("remove birds owl wren secret heron", "leave at least one"),
        ("remove birds", "at least one class"),
        ("remove brids owl", "not a model folder"),
        ("undo brids", "not a model folder"),
        ("rename birds owl wren", "--merge"),
        ("rename birds owl dodo --merge", "no class 'dodo'"),
        ("rename birds owl owl --merge", "cannot be renamed"),
        ("merge both birds", "two models or more"),
        ("merge january birds birds", "not empty"),
        ("merge both birds brids", "not a model folder"),
        ("learn birds february keep_features=false", "cannot be changed"),
        ("learn new february method=icarl keep_features=true", "needs a frozen backbone"),
        ("predict birds february --set known_share=95", "known_share"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(birds, cli, line, reason):
    before = snapshot(birds)
    done = cli(*line.split())
    assert done.returncode == 2 and reason in done.stderr, done.stderr
    assert snapshot(birds) == before and not any(Path(name).exists() for name in ("brids", "both", "new"))


@pytest.mark.parametrize("name", ["", " ", "a\0b"])
def test_a_class_cannot_be_given_a_blank_name(taught, digits, name):
    with pytest.raises(vitcl.DataError):
        taught("means", lesson(digits, "01", 2)).rename("0", name)


def test_merge_writes_a_new_model_or_updates_the_first(birds, cli, tiny_settings):
    cli("learn", "coast", write_classes("shore", ["heron", "tern"], 6), *pairs(tiny_settings("ranpac")))
    before = snapshot(birds) | snapshot("coast")
    assert "5 classes, from 24 images" in cli("merge", "both", birds, "coast").stdout
    assert "holds a model already" in cli("merge", "coast", birds, "coast").stderr
    assert snapshot(birds) | snapshot("coast") == before
    cli("merge", birds, birds, "coast")
    assert_identical(*(state(vitcl.Learner.load(folder)) for folder in (birds, "both")))
    assert "merged" in cli("undo", birds).stdout


def test_an_edit_that_is_interrupted_leaves_the_learner_as_it_was(taught, digits, monkeypatch):
    learner = taught("dual", lesson(digits, "012"))
    before = learner.predict(digits.test.pictures[:3], top=3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(torch, "cholesky_solve", lambda *_: 1 / 0)
        learner.remove("1")
    assert learner.predict(digits.test.pictures[:3], top=3) == before


def test_a_run_keeps_no_features_and_no_history(tiny_settings):
    few = {"classes": 4, "train_per_class": 5, "test_per_class": 2}
    vitcl.run(out="run", report=False, progress=False, **tiny_settings("ranpac"), **few)
    (weights,) = Path("run/model").glob("weights-*")
    assert describe_model(Path("run/model"))["features_kept"] == 0 and "_features" not in load_file(weights)
