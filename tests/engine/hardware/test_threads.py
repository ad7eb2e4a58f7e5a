import os
import sys
import threading

import psutil
import pytest
import torch

from ssl_toolbox.engine.hardware import threads


@pytest.fixture
def host_of_eight(monkeypatch):
    """In a container that may use two of its cores."""
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 8)
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    monkeypatch.setattr(threads, "_allowed_cores", lambda: set(range(8)))
    torch.set_num_threads(8)
    yield
    torch.set_num_threads(1)


def threads_within():
    with threads.considerate_threads():
        return torch.get_num_threads()


def test_a_quota_caps_torchs_own_choice_but_not_the_users(host_of_eight, monkeypatch):
    assert (threads_within(), torch.get_num_threads()) == (2, 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert threads_within() == 8
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(5)
    assert threads_within() == 5


@pytest.mark.skipif(sys.platform != "linux", reason="the load is followed on Linux")
def test_the_users_way_of_waiting_is_left_alone(host_of_eight, monkeypatch):
    before = threading.active_count()
    with threads.considerate_threads():
        assert threading.active_count() == before + 1
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    with threads.considerate_threads():
        assert threading.active_count() == before


@pytest.mark.skipif(sys.platform != "linux", reason="the load is followed on Linux")
def test_openmp_has_more_threads_than_cores_only_while_cores_are_lacking():
    lacking, teams = [0.0, 0.2, 1.0, 0.2, 0.1, 0.2, 0.5, 0.5], []

    def native_threads():
        return {thread.id for thread in psutil.Process().threads()}

    def shortfalls():
        ours = native_threads()
        for value in lacking:
            yield value
            teams.append(threading.current_thread() is not caller and len(native_threads() - ours))

    caller = threading.current_thread()
    threads._follow_load(shortfalls())
    assert [count > len(os.sched_getaffinity(0)) for count in teams] == [0, 0, 1, 1, 0, 0, 1, 1]


def test_cores_that_are_idle_or_ours_are_spare_whoever_uses_the_rest(monkeypatch):
    """Two threads, on four cores of eight. Two of the four are another rank's, and then a program takes a third."""
    clock = iter([0, 1, 2])
    idle = iter([[0] * 8, [0, 0, 0, 0.5, 1, 1, 1, 1], [0, 0, 0, 0.5, 2, 2, 2, 2]])
    own = iter([0, 1.5, 2.5])
    times = type("Times", (), dict(iowait=0, steal=0, __init__=lambda self, idle: setattr(self, "idle", idle)))
    fake_time = type("Time", (), dict(monotonic=clock.__next__, process_time=own.__next__))
    monkeypatch.setattr(threads, "time", fake_time)
    monkeypatch.setattr(threads, "_LOOK_EVERY", 0)
    monkeypatch.setattr(threads, "_allowed_cores", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: list(map(times, next(idle))))
    shortfalls = threads._shortfalls(2, threading.Event())
    assert [next(shortfalls), next(shortfalls)] == [0, 1]
