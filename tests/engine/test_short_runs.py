"""A short run's averages are not mostly their initial values, and runs that began otherwise go on as they were."""

import pytest
import torch
from support.harness import tiny
from support.resuming import assert_same_end
from support.semicls.files import prepare

from ssl_toolbox import train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.transfer import layout_on
from ssl_toolbox.engine.hardware.device import place

SHORT = tiny() | dict(ema=dict(use=True))


def test_the_ema_warms_up_by_default(tmp_path):
    """Its first decay is 1/10, so it moves 9/10 of the way, and 1/1000 without the warm-up."""
    plain, warm = (
        read_checkpoint(train(SHORT, tmp_path / name, overrides=f"train total_steps 1|{clause}").out)
        for name, clause in [("plain", "ema warmup False"), ("warm", "")]
    )
    plain_gap, warm_gap = (run["ema_state_dict"]["head.bias"] - run["state_dict"]["head.bias"] for run in (plain, warm))
    assert plain_gap.any()
    torch.testing.assert_close(warm_gap, plain_gap * 0.1 / 0.999)


def test_a_resumed_run_keeps_its_ema(tmp_path):
    train(SHORT, tmp_path / "whole", overrides="ema warmup False")
    train(SHORT, tmp_path / "resumed", resume=tmp_path / "whole/checkpoint_00000004.pth.tar")
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")
    assert read_checkpoint(tmp_path / "resumed")["config"]["ema"]["warmup"] is False


def test_a_wide_resnet_settles_its_statistics_in_a_short_run(tmp_path):
    cfg = SHORT | dict(model=dict(type="wideresnet", depth=10, widen_factor=1))
    for steps in (1, 2):
        train(cfg, tmp_path, overrides=f"train total_steps {steps}", resume=True)
        assert read_checkpoint(tmp_path)["config"]["model"]["bn_momentum"] == 0.1


def test_a_semicls_config_averages_as_semicls_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg, offline = prepare("cifar10_fixmatch")
    config = read_checkpoint(train(cfg, "run", overrides=f"{offline}|train total_steps 1").out)["config"]
    assert config["ema"]["warmup"] is False
    assert "bn_momentum" not in config["model"]


@pytest.mark.parametrize(("device", "is_contiguous"), [("cpu", False), ("mps", True)])
def test_apples_gpu_keeps_the_contiguous_layout(device, is_contiguous, monkeypatch):
    convolution = torch.nn.Conv2d(3, 4, 3)
    monkeypatch.setattr(convolution, "to", lambda _: convolution)  # there is no such device here
    assert place(convolution, torch.device(device)).weight.is_contiguous() == is_contiguous
    assert (layout_on(torch.device(device)) == torch.contiguous_format) == is_contiguous
