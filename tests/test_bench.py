"""The benchmarks compare like with like, and report what they measure. No test here asserts a speed."""

import json

import pytest
import torch

from vitcl.bench import jobs, suite, timing
from vitcl.bench.lpa import _icarl, _with_timms_gpsa
from vitcl.bench.timing import Bench, Spread, speed_up
from vitcl.cli import bench_command


def test_sides_take_turns_after_a_warm_up_and_ratios_are_by_round(monkeypatch):
    order, clock = [], [0]
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def side(name, seconds):
        return lambda: (order.append(name), clock.append(clock.pop() + seconds.pop(0)))

    times = Bench({"device": "cpu"}).alternate(side("a", [99, 1, 2, 4]), side("b", [99, 3, 2, 8]))
    row = speed_up("a", "b", times, target=2.5)
    assert "".join(order) == "abbaabba" and (row.result, row.met) == (Spread(2, 1, 3), False)


def test_the_peer_is_the_same_model_but_for_its_attention():
    ours = _icarl(Bench({"device": "cpu"}), "small").network
    theirs = _with_timms_gpsa(ours)
    shared = [name for name, _ in ours.named_parameters() if "blocks" not in name or ".attn." not in name]
    assert all(torch.equal(ours.get_parameter(name), theirs.get_parameter(name)) for name in shared)
    assert {type(block.attn).__module__ for block in theirs[0].blocks} == {"timm.models.convit"}


@pytest.mark.slow
def test_the_command_prints_a_table_or_json(cli, monkeypatch):
    measure = suite.measure
    monkeypatch.setattr(bench_command, "measure", lambda *arguments: measure(*arguments, smoke=True))
    found = json.loads(cli("bench", "gpsa", "herding", "--format", "json", "--rounds", "2", "--profile").stdout)
    assert [row["name"] for row in found["rows"]] == ["gpsa", "gpsa", "herding"]
    assert all(row["met"] == (row["result"]["median"] >= row["target"]) for row in found["rows"])
    assert "addmv_" in found["rows"][2]["profile"] and min(found["rows"][0]["notes"]["saved MB"]) > 0
    assert "a NumPy loop" in cli("bench", "herding", "device=cpu").stdout
    assert "Did you mean 'herding'" in cli("bench", "hearding").stderr
    assert "not 'epochs'" in cli("bench", "epochs=1").stderr


@pytest.mark.parametrize("measure", [jobs.run_overhead, jobs.more_images])
@pytest.mark.slow
def test_whole_jobs_are_measured_in_their_own_process(measure):
    (row,) = measure(Bench({"device": "cpu"}, rounds=1, smoke=True))
    assert min(row.ours.median, row.theirs.median, row.result.median) > 0
