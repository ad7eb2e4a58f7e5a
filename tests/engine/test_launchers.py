"""Ranks that die, launchers that restart them, several nodes, and the SLURM script of the docs.

The launcher is torchrun's own code. It forks its ranks from a process that has torch imported, to save their start-up.
"""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from support.harness import tiny
from support.paths import DOCS, ROOT
from support.resuming import FIXMATCH, assert_same_end, run_on, wait_for

from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.loading import save_config
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.ranks import preloaded_context

RUN = tiny(train=dict(trainer=dict(type="FixMatch", threshold=0.1, DA=dict(da_len=3), terms=["Signals"])))
ONE_NODE = ["--standalone", "--nproc-per-node", "2"]
KILL_RANK_1 = {"SIGNAL": "SIGKILL 5 1"}


def torchrun(folder, flags, arguments, environment):
    os.chdir(folder)
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    script = ["--run-path", str(ROOT / "tools/train.py"), "--cfg", "cfg.py", *arguments]
    sys.argv = ["torchrun", "--local-addr", "127.0.0.1", "--start-method", "fork", *flags, *script]
    runpy.run_module("torch.distributed.run", run_name="__main__")


@contextmanager
def started(*launches):
    processes = [preloaded_context().Process(target=torchrun, args=launch) for launch in launches]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in processes:
            process.terminate()  # a launcher ends its ranks


def statuses(processes):
    for process in processes:
        process.join(timeout=300)
    return [process.exitcode for process in processes]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run_on(2, RUN, out := tmp_path_factory.mktemp("whole"))
    return out


@pytest.fixture
def here(tmp_path):
    save_config(RUN, tmp_path / "cfg.py")
    return tmp_path


def train_until_killed(folder, victim):
    os.environ.update(SIGNAL=f"SIGKILL 5 {victim}", LOCAL_RANK="0")  # each is the first of its node
    os.dup2(os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os._exit(main(["train", "--cfg", str(folder / "cfg.py"), "--out", str(folder / "run")]))


@pytest.mark.parametrize(("victim", "workers"), [(0, 0), (1, 1)])
def test_the_others_end_when_a_rank_dies_even_without_a_launcher(tmp_path, victim, workers):
    save_config(FIXMATCH | {"data": FIXMATCH["data"] | {"num_workers": workers}}, tmp_path / "cfg.py")
    with Ranks(3, train_until_killed, tmp_path, victim) as ranks:
        assert statuses(ranks.processes) == [-signal.SIGKILL if rank == victim else 3 for rank in range(3)]
    assert "error: rank 2 lost another of the 3 processes" in (tmp_path / "output").read_text()
    assert read_checkpoint(tmp_path / "run")["step"] == 4


@pytest.mark.parametrize("arguments", ["--out result/run --resume", "", "--out result/run --resume {earlier}"])
def test_torchrun_restarts_finish_the_run(here, whole, arguments):
    arguments = arguments.format(earlier=whole / "checkpoint_00000004.pth.tar").split()
    with started((here, [*ONE_NODE, "--max-restarts", "1"], arguments, KILL_RANK_1)) as launchers:
        assert statuses(launchers) == [0], (here / "output").read_text()[-3000:]
    (out,) = (here / "result").iterdir()
    assert re.search("started this run again.*Resuming at step 4", (out / "train.log").read_text(), re.DOTALL)
    assert_same_end(whole, out)


def test_without_restarts_the_job_fails_and_a_new_launch_does_not_take_its_folder(here):
    for flags in (ONE_NODE, [*ONE_NODE, "--max-restarts", "1"]):
        with started((here, flags, ["--out", "run"], KILL_RANK_1)) as launchers:
            assert statuses(launchers) == [1]
        assert read_checkpoint(here / "run")["step"] == 4
    assert (here / "output").read_text().count("error: run already holds a run") == 2


def test_two_nodes_train_together_without_a_shared_folder(tmp_path, whole):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    nodes = [tmp_path / "first", tmp_path / "second"]
    for node in nodes:
        node.mkdir()
        save_config(RUN, node / "cfg.py")
    launches = [(node, [*flags, "--node-rank", str(rank)], ["--out", "run"], {}) for rank, node in enumerate(nodes)]
    with started(*launches) as launchers:
        assert statuses(launchers) == [0, 0]
    assert_same_end(whole, nodes[0] / "run")
    assert not (nodes[1] / "run").exists()


STAND_INS = {
    "scontrol": 'if [ "$1" = show ]; then printf "first\\nsecond\\n"; else echo "$*" >> requeued; fi',
    "scancel": 'test "$*" = "--signal=TERM 7" && kill -TERM "$(cat step)"',
    "srun": """echo "$*" > command; mkdir -p runs/7
        trap 'sleep 0.2; touch $SAVED; exit 1' TERM
        echo $$ > pid; mv pid step
        while [ "$SAVED" ]; do sleep 0.05; done; exit $STATUS""",
}


@pytest.mark.parametrize(
    ("environment", "status", "requeued"),
    [
        (dict(SAVED="runs/7/checkpoint.pth.tar"), 1, True),
        (dict(SAVED="runs/7/metrics.json"), 1, False),  # it finished just as time ran out
        (dict(STATUS="0"), 0, False),
        (dict(STATUS="1"), 1, False),
    ],
)
def test_the_slurm_script_requeues_only_a_run_that_ran_out_of_time(tmp_path, environment, status, requeued):
    (script,) = re.findall(r"```bash\n(#!/bin/bash\n.*?)```", (DOCS / "guides/distributed.md").read_text(), re.DOTALL)
    for name, code in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    slurm = dict(SLURM_JOB_ID="7", SLURM_JOB_NODELIST="first,second", SLURM_JOB_NUM_NODES="2")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **slurm, **environment}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment) as job:
        wait_for(tmp_path / "step")
        if "SAVED" in environment:
            time.sleep(0.1)
            job.send_signal(signal.SIGUSR1)
        assert job.wait(timeout=300) == status
    assert "SAVED" not in environment or (tmp_path / environment["SAVED"]).exists()
    assert [file.read_text() for file in tmp_path.glob("requeued")] == ["requeue 7\n"] * requeued
    assert re.search("--nnodes 2 .*endpoint first:.* --out runs/7 --resume", (tmp_path / "command").read_text())
