import os
import subprocess
import sys

import pytest
import torch
from plugins import faulty  # noqa: F401
from support.harness import tiny
from support.paths import ROOT, TESTS

import ssl_toolbox
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.testing import Ranks
from ssl_toolbox.testing.contract import first_difference


@pytest.mark.parametrize("launcher", ["torch.distributed.launch", "torch.distributed.run"])
def test_launchers_train_identical_weights_on_different_batches(tmp_path, launcher):
    cfg = tiny(train=dict(trainer=dict(type="Witness", folder=str(tmp_path))))
    cfg["custom_imports"] = dict(imports=["plugins.faulty"], paths=[str(TESTS)])
    (tmp_path / "cfg.py").write_text(config_text(cfg))
    launch = [sys.executable, "-m", launcher, "--standalone", "--local-addr", "127.0.0.1", "--nproc_per_node", "2"]
    script = [ROOT / "tools/train.py", "--cfg", tmp_path / "cfg.py", "--out", tmp_path / "run"]
    subprocess.run([*launch, *script], check=True, timeout=600, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    for one, other in zip(first.pop("seen"), second.pop("seen"), strict=True):
        assert not set(one.tolist()) & set(other.tolist())
    assert first_difference(first, second) is None
    assert read_checkpoint(tmp_path / "run")["step"] == 8


def metrics_of(cfg, out):
    return ssl_toolbox.train(cfg, out).metrics


def test_a_global_batch_trains_alike_on_one_process_and_on_three(tmp_path):
    trainer = dict(type="FixMatch", threshold=0.1, DA=dict(da_len=2), reweight="GHM")
    data = dict(batch_size=None, global_batch_size=12, labeled_pipelines=[[]], unlabeled_pipelines=[[], []])
    cfg = tiny(train=dict(trainer=trainer, accumulate=2), data=data) | {"model": dict(type="mlp")}
    with Ranks(3, metrics_of, cfg, tmp_path / "three") as ranks:
        ranks.results()
    metrics_of(cfg, tmp_path / "one")
    one, three = read_checkpoint(tmp_path / "one"), read_checkpoint(tmp_path / "three")
    torch.testing.assert_close([three["networks"], three["trainer"]], [one["networks"], one["trainer"]])


@pytest.mark.parametrize("eval_batch_size", [7, 400])  # an uneven last batch; a rank with no batch at all
def test_sharded_evaluation_counts_each_sample_once(tmp_path, eval_batch_size):
    with Ranks(3, metrics_of, tiny(data=dict(eval_batch_size=eval_batch_size)), tmp_path) as ranks:
        by_rank = ranks.results()
    alone = ssl_toolbox.evaluate(tmp_path)
    assert {(metrics["top1"], metrics["loss"]) for metrics in by_rank} == {(alone["top1"], alone["loss"])}


def test_a_loss_without_a_graph_on_one_rank_does_not_hang(tmp_path):
    cfg = tiny(train=dict(trainer=dict(type="Flawed", flaw="detached on one rank")))
    with Ranks(2, metrics_of, cfg, tmp_path) as ranks:
        assert [metrics["step"] for metrics in ranks.results()] == [8, 8]
