import errno
import os
import re
import shutil
import signal

import pytest
import torch
from PIL import Image
from plugins import faulty  # noqa: F401
from support.harness import tiny
from support.paths import CLOUDS_CONFIG, FIXTURES
from support.resuming import FIXMATCH, assert_same_end, run, run_on, wait_for

from ssl_toolbox import DATASETS, CheckpointError, RunFolderError, Samples, Source, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.testing import Ranks

# RandomPerspective has no batched form, so these images go through the workers.


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_killed_run_resumes_to_the_same_weights_with_any_workers(tmp_path, count):
    run_on(count, FIXMATCH, tmp_path / "whole")
    for workers in (0, 2):
        out, overrides = tmp_path / str(workers), f"data num_workers {workers}"
        # Rank 0 freezes itself in step 9, so that the kill always finds the run unfinished.
        with Ranks(count, run, FIXMATCH, out, overrides, "SIGSTOP 9 0") as ranks:
            wait_for(out / "checkpoint_00000004.pth.tar")
            for process in ranks.processes:
                os.kill(process.pid, signal.SIGKILL)
        assert read_checkpoint(out)["step"] in (4, 8)
        assert run_on(count, FIXMATCH, out, overrides) == [24] * count
        assert_same_end(tmp_path / "whole", out)


def test_sampler_feedback_refresh_and_each_ranks_buffers_resume(tmp_path):
    overrides = "train total_steps 12|ckpt keep 9"
    run_on(2, CLOUDS_CONFIG, tmp_path / "whole", overrides)
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole" / "checkpoint_00000004.pth.tar", tmp_path / "resumed" / "checkpoint.pth.tar")
    run_on(2, CLOUDS_CONFIG, tmp_path / "resumed", f"{overrides}|data num_workers 2")
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.parametrize(("name", "status", "count"), [("SIGTERM", 143, 2), ("SIGUSR1", 138, 1), ("SIGINT", 130, 1)])
def test_a_signal_to_one_rank_makes_all_save_at_one_step(tmp_path, name, status, count):
    cfg = {**FIXMATCH, "train": {**FIXMATCH["train"], "total_steps": 10}}
    assert run_on(count, cfg, tmp_path / "stopped", "", f"{name} 5 {count - 1}") == [status] * count
    assert read_checkpoint(tmp_path / "stopped")["step"] == 6
    run_on(count, cfg, tmp_path / "stopped")
    run_on(count, cfg, tmp_path / "whole")
    assert_same_end(tmp_path / "whole", tmp_path / "stopped")


def test_checkpoints_are_also_written_by_the_clock(tmp_path):
    train(tiny(ckpt=dict(interval=1000, minutes=1e-9, keep=3)), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("checkpoint_*")) == [
        f"checkpoint_{n:08d}.pth.tar" for n in (6, 7)
    ]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tiny(), tmp_path_factory.mktemp("original")).out


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_starting_afresh_in_a_used_folder_is_refused(finished, original):
    with pytest.raises(RunFolderError, match=r"--resume, or choose another --out"):
        train(tiny(seed=2), finished)
    assert (finished / "checkpoint.pth.tar").read_bytes() == (original / "checkpoint.pth.tar").read_bytes()


def test_a_finished_run_repeats_its_result_or_is_extended(finished, original):
    assert train(tiny(seed=None), finished, resume=True).metrics["top1"] == read_checkpoint(original)["acc"]
    history = train(tiny(), finished, resume=True, overrides="train total_steps 12").metrics["history"]
    assert [entry["step"] for entry in history] == [4, 8, 12]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed 2", "seed was 1 and is now 2"),
        ("data num_labeled 50", "labeled data was 40 samples.*data.num_labeled was 40 and is now 50"),
        ("model widths [4, 9]", r"size mismatch for trunk.stage2.*model.widths was \[4, 8\] and is now \[4, 9\]"),
        ("train trainer type FlexMatch", "train.trainer.type was 'FixMatch' and is now 'FlexMatch'"),
        ("train total_steps 4", "Raise train.total_steps"),
    ],
)
def test_resuming_something_else_names_the_difference(finished, overrides, message):
    with pytest.raises(CheckpointError, match=message):
        train(tiny(), finished, resume=True, overrides=overrides)


@pytest.mark.parametrize("damage", ["truncate", "flip a bit"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(finished, original, damage, warnings_logged):
    latest = finished / "checkpoint.pth.tar"
    content = bytearray(latest.read_bytes())
    weights = read_checkpoint(latest)["state_dict"]["head.weight"].numpy().tobytes()
    content[content.index(weights)] ^= 1
    latest.write_bytes(content[:1000] if damage == "truncate" else content)
    train(tiny(), finished, resume=True)
    assert "Falling back to checkpoint_00000004.pth.tar" in warnings_logged()
    assert_same_end(original, finished)


@pytest.mark.parametrize("named", ["run", "run/checkpoint.pth.tar"])
def test_the_fallback_also_works_for_a_named_run(finished, original, tmp_path, named):
    (finished / "checkpoint.pth.tar").write_bytes(b"")
    out = tmp_path / "new" if named == "run" else finished
    assert_same_end(original, train(tiny(), out, resume=tmp_path / named).out)


def test_a_newer_versions_checkpoint_is_not_taken_for_damage(finished):
    latest = finished / "checkpoint.pth.tar"
    torch.save(read_checkpoint(latest) | {"format_version": 99}, latest)
    with pytest.raises(CheckpointError, match="format version 99"):
        train(tiny(), finished, resume=True)
    assert torch.load(latest)["format_version"] == 99


def test_a_refused_resume_leaves_its_new_folder_free(original, tmp_path):
    with pytest.raises(CheckpointError, match="seed was 1"):
        train(tiny(seed=2), tmp_path / "new", resume=original)
    assert not (tmp_path / "new").exists()


def test_an_extended_run_equals_the_longer_one_at_a_constant_rate(tmp_path):
    cfg = tiny(scheduler="constant")
    train(cfg, tmp_path / "extended", overrides="train total_steps 6")
    train(cfg, tmp_path / "extended", resume=True)
    assert_same_end(train(cfg, tmp_path / "whole").out, tmp_path / "extended")


@pytest.fixture
def photos(tmp_path):
    """The config of a finished run on image files."""
    root = shutil.copytree(FIXTURES / "images", tmp_path / "images")
    cfg = tiny(train=dict(trainer="Classifier", total_steps=2))
    cfg["data"] = dict(type="ImageFolder", root=str(root), image_size=8, batch_size=4)
    train(cfg, tmp_path / "run")
    return cfg


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("train/dark", "train/dim", r"the classes gained \['dim'\] and lost \['dark'\]"),
        ("train/dark/3.png", "train/light/-3.png", "labeled data was 8 samples.* other labels or another choice"),
        ("train/dark/3.png", "../3.png", "labeled data was 8 samples.* now 7 samples"),
    ],
)
def test_changed_classes_and_labels_are_named(photos, tmp_path, old, new, message):
    (tmp_path / "images" / old).rename(tmp_path / "images" / new)
    photos["data"]["root"] += "/train"
    with pytest.raises(CheckpointError, match=message):
        train(photos, tmp_path / "run", resume=True)


def test_changed_images_are_refused_and_moved_ones_are_not(photos, tmp_path):
    root = (tmp_path / "images").rename(tmp_path / "moved")
    photos["data"]["root"] = str(root)
    train(photos, tmp_path / "run", resume=True)
    (root / "val/dark/0.png").unlink()
    with pytest.raises(CheckpointError, match="the val data had 4 samples and now has 3"):
        train(photos, tmp_path / "run", resume=True)
    shutil.copy(root / "train/dark/0.png", root / "train/light/2.png")
    with pytest.raises(CheckpointError, match=r"labeled data has changed.*moved/train/light/2\.png"):
        train(photos, tmp_path / "run", resume=True)


@pytest.mark.parametrize("kind", ["files", "tensor"])
def test_one_changed_image_among_many_is_refused(tmp_path, monkeypatch, kind):
    pixels = torch.randint(256, (300, 1, 8, 8), dtype=torch.uint8)
    DATASETS.entries()
    monkeypatch.setitem(DATASETS.module_dict, "Given", lambda: Source(Samples(pixels, torch.arange(300) // 150), "ab"))
    cfg = tiny(train=dict(trainer="Classifier", total_steps=1))
    cfg["data"] = dict(type="ImageFolder", root=str(tmp_path / "images"), image_size=8) if kind == "files" else "Given"

    def run():
        for number, image in enumerate(pixels):  # a BMP keeps its size
            (folder := tmp_path / "images" / "ab"[number // 150]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0].numpy()).save(folder / f"{number:03}.bmp")
        train(cfg, tmp_path / "run", resume=True)

    run()
    pixels[1, 0, 4, 4] += 1
    with pytest.raises(CheckpointError, match="some of the labeled data has changed"):
        run()


@pytest.mark.parametrize(
    ("batch", "said"),
    [
        (dict(batch_size=8), "was 16 and is now 8, with the same learning rate.*queue_feats, queue_probs start anew"),
        (dict(batch_size=None, global_batch_size=16), "is still 16"),
    ],
)
def test_resuming_on_fewer_processes_says_what_changes(tmp_path, batch, said):
    cfg = tiny(data=batch, model=dict(proj=True), train=dict(trainer="CoMatch"))
    run_on(2, cfg, tmp_path, "train total_steps 4")
    assert [entry["step"] for entry in train(cfg, tmp_path, resume=True).metrics["history"]] == [4, 8]
    log = (tmp_path / "train.log").read_text()
    assert re.search(rf"Resuming on 1 process\(es\) a run from 2. The batch over all ranks {said}", log, re.DOTALL)


def test_resuming_on_more_processes(finished):
    assert run_on(2, tiny(), finished, "train total_steps 12") == [12, 12]
    assert (
        "on 2 process(es) a run from 1. The batch over all ranks was 8 and is now 16"
        in (finished / "train.log").read_text()
    )


def test_two_runs_cannot_share_a_folder_but_a_killed_one_leaves_no_lock(tmp_path):
    with Ranks(1, run, FIXMATCH, tmp_path, "data num_workers 1", "SIGSTOP 5 0"):
        wait_for(tmp_path / "checkpoint.pth.tar")
        with pytest.raises(RunFolderError, match="another run is writing"):
            train(FIXMATCH, tmp_path, resume=True)
    assert run(FIXMATCH, tmp_path, "train total_steps 6") == 6  # while the killed run's workers are still there
    assert not list(tmp_path.glob(".*"))


def test_the_lock_holds_within_a_process_and_survives_reading_the_log(tmp_path):
    with RunFolder(tmp_path / "run"):
        (tmp_path / "run/train.log").read_text()
        with pytest.raises(RunFolderError, match="another run is writing"):
            train(tiny(), tmp_path / "run")
    assert train(tiny(), tmp_path / "run").metrics["step"] == 8


def claim_and_release(out):
    with RunFolder(out):
        pass


def test_an_unused_folder_is_removed_where_open_files_can_be_deleted(tmp_path):
    with Ranks(1, claim_and_release, tmp_path / "run") as ranks:  # whose process is free of Windows's rules
        ranks.results()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_draws_a_warning(finished, monkeypatch, warnings_logged, code):
    def refuse(*_):
        raise OSError(code, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    train(tiny(), finished, resume=True)
    assert "cannot be locked (No locks available)" in warnings_logged()
    assert not list(finished.glob(".*"))


def test_resuming_an_earlier_checkpoint_in_place_is_refused(finished):
    with pytest.raises(RunFolderError, match="has reached step 8"):
        train(tiny(), finished, resume=finished / "checkpoint_00000004.pth.tar")


def test_a_finished_checkpoint_without_its_best_fills_a_new_folder(finished, original, tmp_path, warnings_logged):
    (finished / "model_best.pth.tar").unlink()
    result = train(tiny(), tmp_path / "new", resume=finished)
    assert read_checkpoint(result.checkpoint)["acc"] == result.metrics["top1"] == read_checkpoint(original)["acc"]
    assert "chosen anew" in warnings_logged()
