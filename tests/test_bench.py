"""The benchmarks compare like with like, and report what they measure. No test here asserts a speed."""

import json
import shutil
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import FIXTURES

import vitcl
from vitcl.bench import jobs, suite, timing
from vitcl.bench.lpa import sized_icarl, with_timms_gpsa
from vitcl.bench.timing import Bench, Spread, speed_up
from vitcl.cli import bench_command

CPU = {"device": "cpu", "precision": "fp32"}
STAND_IN = """
import sys, time
began = time.perf_counter()
ballast = b"x" * (int(sys.argv[2].removeprefix("megabytes=")) * 10**6)
del ballast
time.sleep(0.3)
with open("lived", "w") as file:
    file.write(str(time.perf_counter() - began))
"""


def test_sides_take_turns_after_a_warm_up_and_ratios_are_by_round(monkeypatch):
    order, clock = [], [0]
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def side(name, seconds):
        return lambda: (order.append(name), clock.append(clock.pop() + seconds.pop(0)))

    times = Bench({"device": "cpu"}).alternate(side("a", [99, 1, 2, 4]), side("b", [99, 3, 2, 8]))
    row = speed_up("a", "b", times, target=2.5)
    assert "".join(order) == "abbaabba" and (row.result, row.met) == (Spread(2, 1, 3), False)


def test_the_peer_is_the_same_model_but_for_its_attention():
    ours = sized_icarl(Bench({"device": "cpu"}), "small").network
    theirs = with_timms_gpsa(ours)
    shared = [name for name, _ in ours.named_parameters() if "blocks" not in name or ".attn." not in name]
    assert all(torch.equal(ours.get_parameter(name), theirs.get_parameter(name)) for name in shared)
    assert {type(block.attn).__module__ for block in theirs[0].blocks} == {"timm.models.convit"}


@pytest.mark.slow
def test_the_command_prints_a_table_or_json(cli, monkeypatch):
    measure = suite.measure
    monkeypatch.setattr(bench_command, "measure", lambda *arguments: measure(*arguments, smoke=True))
    found = json.loads(cli("bench", "gpsa", "herding", "--format", "json", "--rounds", "2", "--profile").stdout)
    assert [row["name"] for row in found["rows"]] == ["gpsa"] * 3 + ["herding"]
    assert all(row["met"] == (row["result"]["median"] >= row["target"]) for row in found["rows"] if row["target"])
    assert "addmv_" in found["rows"][3]["profile"] and min(found["rows"][0]["notes"]["saved MB"]) > 0
    assert "a NumPy loop" in cli("bench", "herding", "device=cpu").stdout
    assert "Did you mean 'herding'" in cli("bench", "hearding").stderr
    assert "not 'epochs'" in cli("bench", "epochs=1").stderr


def test_a_command_is_timed_from_start_to_exit_and_its_own_peak_memory_is_read(tmp_path):
    """`python -m vitcl` finds this stand-in first, since it lies in the command's folder."""
    Path("vitcl.py").write_text(STAND_IN)
    peaks = []
    for megabytes in (0, 100):
        began = time.perf_counter()
        seconds, peak = jobs.measured_command(tmp_path, "learn", settings={"megabytes": megabytes})
        assert float(Path("lived").read_text()) <= seconds <= time.perf_counter() - began
        peaks.append(peak)
    assert peaks[1] - peaks[0] == pytest.approx(100 if sys.platform == "linux" else 0, abs=3)
    with pytest.raises(vitcl.VitclError, match=r"(?s)vitcl learn failed.*invalid literal"):
        jobs.measured_command(tmp_path, "learn", settings={"megabytes": "many"})


@pytest.mark.parametrize(("slowdown", "met"), [(0, True), (15, False)])
def test_overhead_is_each_whole_run_less_its_own_training_steps(monkeypatch, slowdown, met):
    rounds = [(40, [10, 20]), (19, [5, 6]), (32, [7, 8])]  # the median difference is not the difference of medians

    def run(folder, *arguments, settings):
        assert settings == CPU, "the page promises the default run"
        whole, epochs = rounds.pop(0)
        shutil.copytree(FIXTURES / "format-2/finished", folder / "run")  # fails if an earlier round's run is there
        history = pd.read_csv(folder / "run/history.csv")
        history.head(2).assign(seconds=epochs).to_csv(folder / "run/history.csv", index=False)
        return whole + slowdown, 0

    monkeypatch.setattr(jobs, "measured_command", run)
    (row,) = jobs.run_overhead(Bench(CPU))
    assert (row.ours.median, row.theirs.median) == (32 + slowdown, 15)
    assert (row.result, row.met) == (Spread(10 + slowdown, 8 + slowdown, 17 + slowdown), met)


@pytest.mark.parametrize(("power", "ratio", "met"), [(1, 5.5, True), (2, 50.5, False)])
def test_time_and_memory_that_grow_with_the_images_show_in_the_result(monkeypatch, power, ratio, met):
    def learn(folder, command, model, data, settings):
        images = len(list((folder / data).rglob("*.jpg")))
        return 1 + (images / 10) ** power, 300 + images**power

    monkeypatch.setattr(jobs, "measured_command", learn)
    (row,) = jobs.more_images(Bench(CPU, smoke=True))
    assert (row.result.median, row.met, row.notes) == (ratio, met, {"peak MB": [300 + 100**power, 300 + 10**power]})


def watch(monkeypatch, look):
    """Lets the real commands run. Notes the seconds and megabytes of each, and what `look` then finds in its folder."""
    real, seen = jobs.measured_command, []

    def measured(folder, *arguments, settings):
        figures = real(folder, *arguments, settings=settings)
        seen.append((*figures, look(folder, *arguments)))
        return figures

    monkeypatch.setattr(jobs, "measured_command", measured)
    return seen


@pytest.mark.slow
def test_overhead_is_measured_on_a_real_run_with_its_report(monkeypatch):
    def look(folder, *arguments):
        result = vitcl.Result.load(folder / "run")
        assert (result.settings["data"], result.settings["precision"], len(result.tasks)) == ("digits", "fp32", 2)
        assert (folder / "run/report.html").exists()
        return result.history["seconds"].sum()

    seen = watch(monkeypatch, look)
    (row,) = jobs.run_overhead(Bench(CPU, rounds=1, smoke=True))
    ((whole, _, steps),) = seen
    assert 0 < steps < whole
    assert (row.ours.median, row.theirs.median, row.result.median) == (whole, steps, whole - steps)


@pytest.mark.slow
def test_more_images_are_really_learned_by_a_new_model_with_none_of_them_cached(monkeypatch):
    def look(folder, command, model, data):
        photos = {file.read_bytes() for file in (folder / data).rglob("*.jpg")}
        assert (folder / "cache").is_dir()
        return vitcl.Learner.load(folder / model).info(), photos

    seen = watch(monkeypatch, look)
    (row,) = jobs.more_images(Bench(CPU, smoke=True))
    (long, high, (large, many)), (short, low, (small, few)) = seen
    assert (row.work, row.against) == ("ranpac learning 100 files", "10 files")
    assert (large["images_learned"], small["images_learned"], len(many | few)) == (100, 10, 110)
    assert large["settings"] == small["settings"] and large["method"] == "ranpac"
    assert large["classes"].keys() == small["classes"].keys() and large["lessons"] == small["lessons"] == 1
    assert (row.ours.median, row.theirs.median, row.result.median) == (long, short, long / short)
    assert row.notes == ({"peak MB": [round(high), round(low)]} if sys.platform == "linux" else {})
