"""Studies in parallel, on this machine and through submitit."""

import os
import re
import shlex
import signal
from pathlib import Path

import psutil
import pytest
import submitit
from helpers import TINY_RUN, assert_gone, assert_same_run, pairs, started, tiny_run, wait_until

import vitcl
from vitcl.studies import slurm
from vitcl.studies.launching import Order, slots

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def training(pattern):
    return [path for path in Path().glob(f"{pattern}/history.csv") if "train" in path.read_text()]


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_a_study_runs_side_by_side_and_its_runs_save_and_stop_with_it(name):
    Path("mine.yaml").write_text("grid: {seed: [1, 2, 3]}")
    with started("vitcl", "study", "mine.yaml", *pairs(TINY_RUN | {"epochs": 99999}), "--jobs=2") as process:
        wait_until(lambda: len(training("runs/*")) == 2)
        children = process.children()
        (os.kill if name == "SIGKILL" else os.killpg)(process.pid, getattr(signal, name))
        assert_gone([process, *children])
    assert len(children) == len(list(Path().glob("runs/*/checkpoint.safetensors"))) == 2
    log = Path("log.txt").read_text()
    assert "[2/3] icarl: 4 classes" in log and "[3/3]" not in log and "Traceback" not in log


def test_slots_share_out_the_gpus_and_the_cores(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    found = [(slot["CUDA_VISIBLE_DEVICES"], slot["OMP_NUM_THREADS"]) for slot in slots(3, gpus=2, cores=7)]
    assert found == [("0", "2"), ("1", "2"), ("0", "2")]


@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_ends_as_an_undisturbed_run():
    settings = TINY_RUN | {"epochs": 100, "batch_size": 8, "later_epochs_factor": 0.01}
    executor = submitit.LocalExecutor(Path("logs").resolve())
    executor.update_parameters(timeout_min=30)
    (job,) = slurm._submit([Order(settings, Path("run"), "[1/1]", "")], executor, on_slurm=False)
    wait_until(lambda: training("run"))
    for process in psutil.Process(int(job.job_id)).children(recursive=True):  # as Slurm does, to all of them
        process.send_signal(signal.SIGUSR2)
    wait_until(job.done, 300)

    assert slurm._reason(job) is None and "Continuing task 1" in job.stderr() and Path("run/results.json").exists()
    assert_same_run("run", tiny_run("whole", **settings).folder)


def test_one_array_is_submitted_and_jobs_still_in_the_queue_are_not_submitted_again(fake_slurm):
    orders = [Order({}, Path(name), "", name) for name in "abc"]
    executor = slurm.slurm_executor(Path("logs"), "mine", {"time": "12:00:00", "gpus": "1", "comment": "a; b"}, 2)
    assert [job.job_id for job in slurm._submit(orders, executor, on_slurm=True)] == ["7_0", "7_1", "7_2"]
    script = Path("submitted").read_text()
    for line in ("array=0-2%2", "time=12:00:00", "gpus=1", "requeue", "signal=USR2@90", "comment='a; b'"):
        assert f"#SBATCH --{line}\n" in script

    submission = submitit.core.utils.DelayedSubmission.load(Path("logs/7_0_submitted.pkl"))
    assert submission._timeout_min > 0, "submitit cannot requeue without one"

    Path("queue").write_text("7_0\n7_1\n7_2\n")
    assert len(slurm._submit(orders, executor, on_slurm=True)) == 3 and Path("submitted").read_text() == script

    Path("queue").write_text("")
    reasons = [reason for _, reason in slurm.run_submitted(orders, executor, poll=0)]
    assert len(reasons) == 3 and all("ended without a result" in reason for reason in reasons)


def test_mistakes_about_slurm_are_explained(cli, fake_slurm, monkeypatch):
    assert "without --slurm" in cli("study", "locality", "--sbatch", "gpus=1").stderr
    with pytest.raises(vitcl.SettingsError, match="not an option of sbatch"):
        slurm.slurm_executor(Path("logs"), "mine", {"comment": "a\nb"}, None)
    monkeypatch.setenv("PATH", "")
    assert "not on the path" in cli("study", "locality", "--slurm").stderr


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["10%data", "a%j%t/%A%a", "100%% %x", "back\\slash"])
def test_logs_land_in_a_folder_whose_path_looks_like_a_pattern(fake_slurm, name, count):
    folder, orders = Path(name, "slurm").resolve(), [Order({}, Path(name, run), "", run) for run in "ab"[:count]]
    jobs = slurm._submit(orders, slurm.slurm_executor(folder, "mine", {}, None), on_slurm=True)
    outputs = re.findall(r"--output[= ](\S+)", Path("submitted").read_text())
    assert len(outputs) == 2, "sbatch's and srun's"
    for place in (Path(shlex.split(output)[0]).parent for output in outputs):
        assert not {"%", "\\"} & set(str(place)) and place.resolve() == folder
    assert {job.paths.submitted_pickle.resolve(strict=True).parent for job in jobs} == {folder}
    assert slurm.slurm_executor(folder, "mine", {}, None).folder == place and str(folder) in slurm._reason(jobs[0])
