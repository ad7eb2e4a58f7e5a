"""Files that earlier releases wrote must open whole. `tests/fixtures/write.py` adds those of a new format version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.harness import tiny
from support.paths import FIXTURES

import ssl_toolbox
from ssl_toolbox import CheckpointError
from ssl_toolbox.core import checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.features import table as feature_cache
from ssl_toolbox.engine.checkpointing.snapshot import restore_snapshot, take_snapshot
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.teacher import cache as teacher_cache
from ssl_toolbox.faces import bank as face_bank
from ssl_toolbox.migrations.fit_folders import old_classes
from ssl_toolbox.models.encoders.loading import load_encoder
from ssl_toolbox.project import settings as fit_plan
from ssl_toolbox.project.folder import RECIPE_HEADER
from ssl_toolbox.testing.contract import first_difference

IMAGES = sorted((FIXTURES / "images/train").glob("*/*.png"))
DATA = dict(type="ImageFolder", root="images", image_size=8, preload=True, batch_size=4, mu=1)
CPU = torch.device("cpu")


def each_version(kind):
    return pytest.mark.parametrize("kept", sorted(FIXTURES.glob(f"{kind}_v*")), ids=lambda folder: folder.name)


def expected(kept):
    return json.loads((kept / "expected.json").read_text())


@pytest.fixture(autouse=True)
def beside_the_images(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "images", tmp_path / "images")
    monkeypatch.chdir(tmp_path)


FORMATS = dict(checkpoint=checkpoint, feature_cache=feature_cache, teacher_cache=teacher_cache, face_bank=face_bank)
FORMATS["fit_plan"] = fit_plan


@pytest.mark.parametrize(("kind", "module"), FORMATS.items(), ids=FORMATS)
def test_every_format_version_has_a_fixture(kind, module):
    kept = {folder.name for folder in FIXTURES.glob(f"{kind}_v*")}
    assert kept == {f"{kind}_v{number}" for number in range(1, module.FORMAT_VERSION + 1)}


@each_version("checkpoint")
def test_a_checkpoint_predicts_and_evaluates_as_it_did(kept):
    predictor = ssl_toolbox.load(kept)
    assert predictor.classes == ["dark", "light"]
    torch.testing.assert_close(predictor.outputs(IMAGES).logits, torch.tensor(expected(kept)), atol=1e-4, rtol=1e-4)
    (then,) = checkpoint.read_checkpoint(kept)["history"]
    assert ssl_toolbox.evaluate(kept)["loss"] == pytest.approx(then["loss"], abs=1e-4)


@each_version("checkpoint")
def test_a_checkpoint_resumes_with_all_its_state(kept, warnings_logged):
    stored = checkpoint.read_checkpoint(kept)
    learner = Learner(Experiment(load_config(stored["config"]), CPU, resuming=True))
    restored = take_snapshot(learner, restore_snapshot(learner, checkpoint.read_checkpoint(kept)))
    for part in ("step", "networks", "ema_networks", "trainer", "streams", "dynamics", "history", "best", "losses"):
        assert first_difference(stored[part], restored[part], part) is None
    assert first_difference(stored["optimizer"]["state"], restored["optimizer"]["state"]) is None
    assert learner.optimizer.param_groups[0]["lr"] == pytest.approx(stored["optimizer"]["param_groups"][0]["lr"])

    history = ssl_toolbox.train(stored["config"], "run", resume=kept).metrics["history"]
    assert [entry["step"] for entry in history] == [4, 8]
    assert "changed data" not in warnings_logged()


@each_version("feature_cache")
def test_a_feature_cache_spares_the_work_and_holds_what_it_would_give(kept, monkeypatch):
    encoder = load_encoder(kept / "backbone")

    def features(cache):
        monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(cache))
        section = dict(type="ImageFolder", root="images/train", cache_features=True)
        return build_dataset(section, encoder=lambda: encoder).splits["labeled"].items

    computed = features("empty")
    monkeypatch.setattr(encoder, "embed_crops", lambda _: pytest.fail("the cache was not used"))
    cached = features(shutil.copytree(kept / "cache", "cache"))
    assert cached.tolist() == expected(kept)
    torch.testing.assert_close(cached, computed, atol=1e-3, rtol=1e-2)


@each_version("teacher_cache")
@pytest.mark.parametrize("name", ["logits", "embeddings"])
def test_a_teacher_cache_answers_as_its_teacher_did(kept, name):
    cfg = tiny(train=dict(trainer=dict(type="KD", cache=str(kept / f"{name}.npz")))) | {"data": DATA}
    run = Experiment(load_config(cfg), CPU)
    batch = next(run.streams["labeled"])
    logits = torch.tensor(expected(kept)[name])[batch.indices]
    torch.testing.assert_close(run.trainer.terms[0].teacher(batch), logits, atol=1e-2, rtol=1e-2)


def test_files_of_a_newer_version_ask_for_an_upgrade():
    torch.save({"format_version": checkpoint.FORMAT_VERSION + 1}, "newer.pth.tar")
    with pytest.raises(CheckpointError, match=r"newer.pth.tar has format version \d+. Upgrade ssl_toolbox"):
        ssl_toolbox.load("newer.pth.tar")
    header = json.dumps({"format_version": teacher_cache.FORMAT_VERSION + 1}).encode()
    np.savez("newer.npz", ssl_toolbox_teacher_cache=np.frombuffer(header, np.uint8))
    with pytest.raises(CheckpointError, match=r"newer.npz has format version \d+. Upgrade ssl_toolbox"):
        teacher_cache.read_cache(Path("newer.npz"))


def test_a_fit_plan_opens_where_its_project_now_lies(tmp_path):
    run = shutil.copytree(FIXTURES / "fit_plan_v1", tmp_path / "run")
    (run / "recipe.py").write_text(RECIPE_HEADER)
    plan = fit_plan.ProjectSettings.read(run)
    assert (plan.data, plan.image_size, plan.seed) == (str(tmp_path / "images"), 112, 3)
    assert (old_classes(run), plan.overrides) == ((["grey"], {"dark": "black"}), "train trainer clean False")
