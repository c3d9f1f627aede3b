import gc
import os
import shutil
from pathlib import Path
from subprocess import CompletedProcess

import pytest
import torch
from helpers import TINY
from hypothesis import settings

from vitcl.cli.app import main
from vitcl.data.sources import read_digits
from vitcl.methods.method import METHODS
from vitcl.methods.registry import find_method
from vitcl.models.checkpoints import write_toy_checkpoint

gc.freeze()  # or every full collection would walk through all that torch has imported
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts from the same random state, in its own folder, with its own cache."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VITCL_CACHE", str(tmp_path / "cache"))
    known = dict(METHODS)
    yield
    METHODS.clear()  # of any that the test defined
    METHODS.update(known)


@pytest.fixture(scope="session")
def digits():
    return read_digits()


@pytest.fixture(scope="session")
def cifar100():
    if not (folder := os.environ.get("VITCL_TEST_CIFAR100")):
        pytest.skip("set VITCL_TEST_CIFAR100 to a folder that holds CIFAR-100")
    return Path(folder)


@pytest.fixture
def cli(monkeypatch, capsys):
    """`vitcl ARGUMENTS` in this process, which is much quicker than `helpers.command`."""

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["vitcl", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return CompletedProcess(arguments, exit.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    """sbatch keeps its script and answers with job 7, and squeue prints the file `queue`."""
    (folder := tmp_path / "bin").mkdir()
    commands = {"sbatch": 'cat "$1" >> submitted; echo "Submitted batch job 7"', "squeue": "cat queue", "srun": ""}
    for name, text in commands.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory):
    """Settings that make any built-in method tiny. A pretrained one gets a toy backbone."""
    toy = write_toy_checkpoint(tmp_path_factory.mktemp("weights") / "toy")

    def settings(method):
        schema = find_method(method).schema()
        if "dim" in schema.model_fields:
            return TINY | {"method": method, "backbone": "convit"}
        wanted = {"backbone": str(toy), "device": "cpu", "random_features": 128, "epochs": 2}
        wanted |= {"general_blocks": 1, "expert_blocks": 1, "prompt_blocks": 2, "last_blocks": 2}
        usual = schema.resolve({}).in_effect()
        return {key: wanted[key] for key in wanted if usual.get(key) is not None} | {"method": method}

    return settings


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Chromium or its driver is not installed")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    quiet = "headless disable-gpu disable-quic disable-background-networking disable-component-update disable-sync"
    flags = [*quiet.split(), "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as found:  # given a driver, it downloads none
        yield found
