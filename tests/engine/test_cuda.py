"""These need a GPU and `make test-cuda`, and are skipped otherwise."""

from contextlib import closing

import pytest
import torch
from support.harness import tiny

from ssl_toolbox import TRAINERS, load_config, train
from ssl_toolbox.data import loading
from ssl_toolbox.engine.device import select_device
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.testing import contract_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and --cuda")

OURS = [name for name, one in TRAINERS.entries().items() if one.__module__.startswith("ssl_toolbox.") and name != "KD"]


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("name", sorted(OURS))
def test_a_trainer_learns(name, dtype, tmp_path):
    cfg = contract_config(name, f"train device cuda|amp use True|amp dtype {dtype}")
    assert train(cfg, tmp_path).metrics["top1"] > 70


@pytest.mark.parametrize("resident_bytes", [0, 2**30])
def test_batches_are_those_of_the_cpu_whether_resident_or_copied(resident_bytes, monkeypatch):
    monkeypatch.setattr(loading, "RESIDENT_BYTES", resident_bytes)
    devices = torch.device("cpu"), select_device("cuda")
    on_cpu, on_gpu = (Experiment(load_config(tiny()), device).streams["unlabeled"] for device in devices)
    for _ in range(20):
        expected, batch = next(on_cpu), next(on_gpu)
        assert batch.indices.cpu().equal(expected.indices)
        torch.testing.assert_close(batch.views[0].cpu(), expected.views[0])
        assert (batch.views[1].cpu() - expected.views[1]).abs().mean() < 0.01  # devices round a few pixels differently


@pytest.mark.parametrize("amp", [dict(use=False), dict(dtype="bf16"), dict(dtype="fp16")])
def test_a_step_never_waits_for_the_device(amp):
    learner = Learner(Experiment(load_config(tiny(amp=amp)), select_device("cuda")))
    with closing(learner.experiment):
        learner.update()
        torch.cuda.set_sync_debug_mode("error")
        try:
            learner.update()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert learner.monitor.summarize(2).means["loss"] > 0


def test_a_compiled_run_that_skips_learns_and_resumes_on_the_cpu(tmp_path):
    cfg = contract_config(dict(type="FixMatch", skip_rejected=True, curriculum=0.7))
    assert train(cfg, tmp_path, overrides="train device cuda|train compile True|train tf32 True").metrics["top1"] > 70
    assert train(cfg, tmp_path, resume=True, overrides="train total_steps 160").metrics["step"] == 160
