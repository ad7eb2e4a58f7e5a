"""Runs that are stopped and continued, and the check that two of them end alike."""

import os
import time

from plugins import faulty  # noqa: F401

from ssl_toolbox import Interrupted, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference
from support.harness import tiny

PER_IMAGE = [dict(type="RandomPerspective", p=0.5), dict(type="RandAugmentMC", n=1, m=10, cutout=2)]
FIXMATCH = tiny(
    data=dict(unlabeled_pipelines=[[], PER_IMAGE], labeled_pipelines=[PER_IMAGE]),
    train=dict(total_steps=24, trainer=dict(type="FixMatch", threshold=0.1, DA=dict(da_len=3), terms=["Signals"])),
)


def run(cfg, out, overrides="", signal_to_self=None):
    if signal_to_self:
        os.environ["SIGNAL"] = signal_to_self
    try:
        return train(cfg, out, resume=True, overrides=overrides).metrics["step"]
    except Interrupted as stop:
        return stop.exit_status


def run_on(count, *arguments):
    with Ranks(count, run, *arguments) as ranks:
        return ranks.results()


def assert_same_end(one, other):
    one, other = read_checkpoint(one), read_checkpoint(other)
    for part in ("step", "networks", "ema_networks", "optimizer", "trainer", "trainer_by_rank", "streams", "acc"):
        assert first_difference(one[part], other[part], part) is None


def wait_for(path):
    deadline = time.monotonic() + 200
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)
