"""These need a GPU, and are skipped otherwise. `tools/gpu_check.py` runs them, and collects what they `note`.

In its rehearsal the CPU stands in for the GPU, and gloo for NCCL.
"""

import json
import os
import threading
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest
import torch
from support.fitting import COLOURS, save
from support.harness import tiny
from support.launching import launch, regroup
from support.resuming import FIXMATCH, assert_same_end, run_on

from ssl_toolbox import TRAINERS, RunFolderError, fit, load_config, predict, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.distributed import collectives, launcher
from ssl_toolbox.data import loading
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.testing import Ranks, contract_config

REHEARSAL = bool(os.environ.get("GPU_CHECK_REHEARSAL"))
DEVICE = "cpu" if REHEARSAL else "cuda"
GPUS = torch.cuda.device_count()

pytestmark = pytest.mark.skipif(not GPUS and not REHEARSAL, reason="needs a GPU and --cuda")
needs_a_gpu = pytest.mark.skipif(REHEARSAL, reason="cannot be rehearsed without a GPU")
needs_two = pytest.mark.skipif(GPUS < 2 and not REHEARSAL, reason="needs two GPUs")

OURS = sorted(name for name, one in TRAINERS.entries().items() if one.__module__.startswith("ssl_toolbox."))
RANK_COUNTS = [1, pytest.param(2, marks=needs_two)]


def note(figure):
    print(f"figure: {figure}")


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return train(contract_config("Classifier", f"train device {DEVICE}"), tmp_path_factory.mktemp("teacher")).checkpoint


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("name", OURS)
def test_a_trainer_learns(name, dtype, teacher, tmp_path):
    trainer = dict(type=name, teacher=str(teacher)) if name == "KD" else name
    cfg = contract_config(trainer, f"train device {DEVICE}|amp use True|amp dtype {dtype}")
    accuracy = train(cfg, tmp_path).metrics["top1"]
    note(f"{name} in {dtype}: {accuracy:.1f}% on the digits")
    assert accuracy > 70


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_a_killed_run_resumes_to_the_same_weights(dtype, tmp_path):
    overrides = f"train device {DEVICE}|train deterministic True|amp use True|amp dtype {dtype}"
    run_on(1, FIXMATCH, tmp_path / "whole", overrides)
    with pytest.raises(AssertionError, match=r"ended with \[-9\]"):
        run_on(1, FIXMATCH, tmp_path / "killed", overrides, "SIGKILL 13 0")
    assert read_checkpoint(tmp_path / "killed")["step"] == 12
    run_on(1, FIXMATCH, tmp_path / "killed", overrides)
    assert_same_end(tmp_path / "whole", tmp_path / "killed")
    note(f"{dtype}: killed at step 13 of 24, resumed from step 12, bit-identical at the end")


def train_as_one_of_several(out):
    """Even a single rank joins a group, and goes through DDP and every collective."""
    cfg = contract_config(dict(type="FixMatch", DA=dict(da_len=4)), f"train device {DEVICE}|train sync_bn True")
    cfg["swa"] = dict(start=0.8, interval=10, bn_batches=4)
    with (
        mock.patch.object(launcher, "is_one_of_several", return_value=True),
        mock.patch.object(collectives, "is_alone", return_value=False),
    ):
        return train(cfg, out).metrics["top1"]


def train_after_an_error_of_all(folder):
    with pytest.raises(RunFolderError):
        train_as_one_of_several(folder / "file" / "run")
    return train_as_one_of_several(folder / "run"), torch.distributed.is_initialized()


@pytest.mark.parametrize("count", RANK_COUNTS)
def test_a_nccl_group_trains_after_an_error_and_is_torn_down(count, tmp_path):
    (tmp_path / "file").touch()
    ((accuracy, still_joined),) = set(launch(count, train_after_an_error_of_all, tmp_path))
    note(f"our own group of {count}: {accuracy:.1f}% on the digits")
    assert accuracy > 70
    assert not still_joined


def train_in_a_group_for_devices_only(folder):
    regroup("cuda:gloo" if REHEARSAL else "nccl", folder)
    accuracy = train_as_one_of_several(folder / "run")
    torch.distributed.destroy_process_group()
    return accuracy


@pytest.mark.parametrize("count", RANK_COUNTS)
def test_a_callers_nccl_group_is_enough(count, tmp_path):
    with Ranks(count, train_in_a_group_for_devices_only, tmp_path) as ranks:
        (accuracy,) = set(ranks.results())
    note(f"a caller's group of {count}: {accuracy:.1f}% on the digits")
    assert accuracy > 70


def fail_during_the_others_collective():
    device = select_device(DEVICE)
    with collectives.process_group(device):
        values = collectives.gather(torch.ones(1, device=device))
        if collectives.rank():
            raise KeyError("a bug on one rank")
        with suppress(RuntimeError):
            collectives.gather(values).tolist()
        threading.Event().wait()  # as under NCCL, only a launcher ends this rank


@needs_two
def test_a_nccl_rank_that_fails_alone_ends_with_its_error():
    with pytest.raises(AssertionError, match="a bug on one rank"):
        launch(2, fail_during_the_others_collective)


@pytest.mark.parametrize("finetune", [0, 1])
def test_fit_and_predict_tell_colours_apart(finetune, tmp_path, monkeypatch):
    import transformers

    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ssl_toolbox.data.features.extraction._FEWEST_FOR_BF16", 1)
    torch.manual_seed(0)
    shape = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=8)
    backbone = tmp_path / "backbone"
    transformers.Dinov2Model(transformers.Dinov2Config(**shape, initializer_range=0.1)).save_pretrained(backbone)
    (backbone / "preprocessor_config.json").write_text(json.dumps(dict(size=16, image_mean=[0.5] * 3)))
    for seed, name in enumerate(list(COLOURS) * 40):
        folder = f"photos/{name}" if seed < 60 else "photos/unlabeled" if seed < 90 else f"new/{name}"
        save(tmp_path / folder / f"{seed}.png", name, seed)

    overrides = f"train device {DEVICE}" + "|train total_steps 30" * finetune
    options = dict(backbone=str(backbone), image_size=16, finetune=finetune, overrides=overrides)
    checkpoint = fit(tmp_path / "photos", tmp_path / "out", **options).checkpoint
    rows, on_cpu = (predict(checkpoint, tmp_path / "new", device=device).rows for device in (DEVICE, "cpu"))
    right = sum(row["label"] == Path(row["path"]).parent.name for row in rows)
    gap = max(
        abs(float(one["confidence"]) - float(other["confidence"])) for one, other in zip(rows, on_cpu, strict=True)
    )
    note(f"random weights, finetune {finetune}: {right} of 30 right, confidence within {gap:.2g} of the CPU's")
    assert right >= 27
    assert gap < 0.05


@needs_a_gpu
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


@needs_a_gpu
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


@needs_a_gpu
def test_a_compiled_run_that_skips_learns_and_resumes_on_the_cpu(tmp_path):
    cfg = contract_config(dict(type="FixMatch", skip_rejected=True, curriculum=0.7))
    assert train(cfg, tmp_path, overrides="train device cuda|train compile True|train tf32 True").metrics["top1"] > 70
    assert train(cfg, tmp_path, resume=True, overrides="train total_steps 160").metrics["step"] == 160
