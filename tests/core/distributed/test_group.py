"""Leaving a group after an error, and working inside a caller's. Where NCCL would hang, a stand-in does."""

import atexit
import io
import signal
import sys
import threading
from contextlib import redirect_stderr, suppress
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.harness import tiny
from support.launching import launch, regroup
from support.resuming import assert_same_end

from ssl_toolbox import TrainingError, evaluate, train
from ssl_toolbox.core.distributed import collectives, group, launcher
from ssl_toolbox.testing import Ranks

CPU = torch.device("cpu")


def another_run():
    with collectives.process_group(CPU):
        return collectives.gather_objects(collectives.rank())


def step_with_a_bug_on(victim):
    if collectives.rank() == victim:
        raise KeyError("a bug")
    collectives.largest([0])


def fail_alone(victim):
    group.QUIET_SECONDS, group.AGREEMENT_SECONDS = 0, 0.5
    with (
        mock.patch.object(dist, "destroy_process_group") as destroy,
        redirect_stderr(io.StringIO()) as said,
        pytest.raises((KeyError, TrainingError)) as raised,
        collectives.process_group(CPU),
    ):
        step_with_a_bug_on(victim)
    return raised.type, said.getvalue(), destroy.called, collectives.world_size(), another_run()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_fails_alone_says_why_and_frees_the_other_without_a_teardown(victim):
    outcomes = launch(2, fail_alone, victim)
    assert outcomes[victim] == (KeyError, f"rank {victim} is stopping: KeyError: 'a bug'\n", False, 1, [0, 1])
    assert outcomes[1 - victim] == (TrainingError, "", False, 1, [0, 1])


def fail_together():
    with suppress(MemoryError), collectives.process_group(CPU):
        raise MemoryError(f"on rank {collectives.rank()}")
    return dist.is_initialized(), another_run(), dist.is_initialized()


def test_ranks_that_all_fail_tear_down_and_can_run_again():
    assert launch(3, fail_together) == [(False, [0, 1, 2], False)] * 3


def fail_with_a_stuck_teardown():
    group.TEARDOWN_SECONDS = 0.1
    with mock.patch.object(dist, "destroy_process_group", threading.Event().wait):
        with pytest.raises(KeyError), collectives.process_group(CPU):
            raise KeyError("a bug")
        with pytest.raises(TrainingError, match="Launch the processes anew"):
            another_run()
    group.TEARDOWN_SECONDS = 30


def test_a_teardown_that_hangs_does_not_hide_the_error():
    launch(2, fail_with_a_stuck_teardown)


def lose_a_peer_and_hang_at_exit():
    group.TEARDOWN_SECONDS = 1
    atexit._clear()
    with (
        mock.patch.object(launcher, "is_one_of_several", return_value=True),
        mock.patch.object(group, "world_size", return_value=2),
        suppress(TrainingError),
        collectives.process_group(CPU),
    ):
        raise dist.DistNetworkError("failed to recv, got 0 bytes")
    atexit._run_exitfuncs()
    threading.Event().wait(30)  # the group's destructor


@pytest.mark.skipif(sys.platform != "linux", reason="NCCL is for Linux")
def test_a_destructor_that_hangs_does_not_keep_the_process():
    with pytest.raises(AssertionError, match=rf"ended with \[-{signal.SIGALRM:d}\]"):
        launch(1, lose_a_peer_and_hang_at_exit)


@pytest.mark.parametrize(
    ("error", "is_a_lost_peer"),
    [
        (RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4242"), True),
        (dist.DistBackendError("NCCL version 2.21.5\nncclRemoteError: A call failed possibly due to a network"), True),
        (dist.DistBackendError("ncclInternalError: Internal check failed.\nConnection closed by remote peer"), True),
        (dist.DistBackendError("[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4"), True),
        (dist.DistBackendError("NCCL communicator was aborted on rank 1. "), True),
        (dist.DistBackendError("This may indicate a possible application crash on rank 0 or a network"), True),
        (dist.DistNetworkError("failed to recv, got 0 bytes"), True),
        (dist.DistStoreError("wait timeout after 600000ms, keys: /default_pg/0//cuda//0"), True),
        (dist.DistBackendError("ncclInvalidUsage: This usually reflects invalid usage\nDuplicate GPU detected"), False),
        (dist.DistBackendError("ncclUnhandledCudaError: Call to CUDA function failed.\n'out of memory'"), False),
        (BrokenPipeError("Broken pipe"), False),
    ],
)
def test_a_lost_peer_is_told_from_a_fault_of_this_rank(error, is_a_lost_peer, monkeypatch):
    monkeypatch.setattr(group, "world_size", lambda: 2)
    with pytest.raises(TrainingError if is_a_lost_peer else type(error)), collectives.process_group(CPU):
        raise error


def train_in_both_kinds_of_group(cfg, folder):
    train(cfg, folder / "usual")
    regroup("cuda:gloo", folder)
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):  # as NCCL's says
        dist.all_reduce(torch.zeros(1))
    trained = train(cfg, folder / "devices only").metrics["loss"]
    outcome = evaluate(folder / "usual")["loss"] == trained, dist.get_backend_config()
    dist.destroy_process_group()
    return outcome


def test_a_run_works_inside_a_callers_group_that_carries_nothing_from_the_host(tmp_path):
    cfg = tiny(swa=dict(use=True, start=0.5, bn_batches=2), train=dict(init_head_from_means=True))
    with Ranks(2, train_in_both_kinds_of_group, cfg, tmp_path) as ranks:
        assert ranks.results() == [(True, "cuda:gloo")] * 2
    assert_same_end(tmp_path / "usual", tmp_path / "devices only")
