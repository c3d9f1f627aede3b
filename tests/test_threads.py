"""Threads sleep while other programs want the cores, unless the user has chosen how they behave."""

import os
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import torch
from helpers import wait_until

from vitcl.system import threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP has the rule")


@pytest.fixture
def two_threads(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OMP_", "GOMP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)


def watchers():
    return [thread for thread in threading.enumerate() if thread.name == "vitcl-watcher"]


def test_threads_sleep_only_while_the_machine_is_crowded(two_threads, monkeypatch):
    asleep, busy_since = [], [time.monotonic()]

    @contextmanager
    def sleeping(count):
        asleep.append(count)
        yield
        asleep.clear()

    monkeypatch.setattr(threads, "_sleeping_teams", sleeping)
    monkeypatch.setattr(threads, "_others_seconds", lambda: sum(time.monotonic() - since for since in busy_since))
    with threads.sharing_the_processor():
        wait_until(lambda: asleep == [2], 20)
        busy_since.clear()
        wait_until(lambda: not asleep, 20)
    wait_until(lambda: not watchers(), 20)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
def test_a_users_own_choice_wins(two_threads, monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    with threads.sharing_the_processor():
        assert watchers() == []
