"""Checkpoints in SemiCLS's layout, written here with plain torch."""

import copy
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import formats
from support.semicls import plugins  # noqa: F401
from support.semicls.files import prepare

from ssl_toolbox import (
    CheckpointError,
    ConfigError,
    DataError,
    RunFolderError,
    build_model,
    evaluate,
    load,
    load_config,
    train,
)
from ssl_toolbox.compat.state import unpack
from ssl_toolbox.core.checkpoint import BEST, LATEST, read_checkpoint
from ssl_toolbox.testing import Ranks

OLD = Path("old")


@pytest.fixture
def cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OLD.mkdir()
    path, offline = prepare("cifar10_fixmatch")
    return load_config(path, f"{offline}|seed 1|train total_steps 4|scheduler num_training_steps 8")


def write(cfg, name=LATEST, steps=4, acc=20.0, best_acc=20.0, **info):
    """Trains on noise for `steps`, and saves."""
    torch.manual_seed(steps)
    model = build_model(cfg["model"])
    ema = copy.deepcopy(model)
    exempt = {weight: "bias" in key or "bn" in key for key, weight in model.named_parameters()}
    groups = [
        {"params": [weight for weight in exempt if not exempt[weight]], "weight_decay": 1e-3},
        {"params": [weight for weight in exempt if exempt[weight]], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.03, momentum=0.9, nesterov=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(np.pi * 7 / 16 * step / 8))
    for _ in range(steps):
        F.cross_entropy(model(torch.randn(2, 3, 8, 8)).logits, torch.arange(2)).backward()
        optimizer.step(), scheduler.step(), optimizer.zero_grad()
    content = dict(epoch=steps // 2, acc=np.float64(acc), best_acc=np.float64(best_acc), **info)
    content |= dict(state_dict=model.state_dict(), ema_state_dict=ema.state_dict())
    content |= dict(optimizer=optimizer.state_dict(), scheduler=scheduler.state_dict())
    torch.save(content, OLD / name)
    return content


def logits_of(cfg, weights, images):
    model = build_model(cfg["model"]).eval()
    model.load_state_dict(weights)
    scaled = (torch.from_numpy(images) / 255 - torch.tensor(cfg["mean"])) / torch.tensor(cfg["std"])
    return model(scaled.permute(0, 3, 1, 2)).logits.detach()


def test_it_evaluates_and_predicts_with_its_config(cfg):
    content, (images, labels) = write(cfg), formats.write_cifar10("data")["test"]
    metrics = evaluate(OLD / LATEST, cfg)
    for key, weights in (("loss", "ema_state_dict"), ("raw_loss", "state_dict")):
        expected = F.cross_entropy(logits_of(cfg, content[weights], images), torch.from_numpy(labels))
        assert metrics[key] == pytest.approx(float(expected), rel=1e-4)
    assert metrics["step"] == 4
    with pytest.raises(CheckpointError, match=r"SemiCLS checkpoint.*--cfg"):
        evaluate(OLD / LATEST)

    named = load(OLD, cfg)
    shutil.rmtree("data")
    numbered = load(OLD, cfg)
    assert (named.classes, numbered.classes) == (formats.CIFAR10_CLASSES, list("0123456789"))
    for predictor in (named, numbered):
        expected = logits_of(cfg, content["ema_state_dict"], images)
        torch.testing.assert_close(predictor.outputs(images).logits, expected, rtol=1e-4, atol=1e-4)


def test_it_serves_as_pretrained(cfg):
    content = write(cfg)
    train(cfg, "new", pretrained=OLD / LATEST, overrides="optimizer lr 0|train total_steps 1")
    assert read_checkpoint("new")["state_dict"]["fc.weight"].equal(content["ema_state_dict"]["fc.weight"])


@pytest.mark.parametrize("total_steps", [4, 3])  # SemiCLS rounds 3 up to two epochs
def test_a_finished_run_is_taken_over_whole(cfg, total_steps):
    content = write(cfg, best_acc=99.0)
    train(cfg, "new", resume=OLD / LATEST, overrides=f"train total_steps {total_steps}")
    ours = read_checkpoint("new")
    for key in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(ours[key], content[key], rtol=0, atol=0)
    torch.testing.assert_close(ours["optimizer"]["state"], content["optimizer"]["state"], rtol=0, atol=0)
    assert (ours["step"], ours["best_acc"], ours["streams"]["labeled"]["drawn"]) == (total_steps, 99.0, total_steps)
    assert sorted(path.name for path in OLD.iterdir()) == [LATEST]


def test_the_next_update_uses_its_momentum_and_rate(cfg):
    content = write(cfg)
    train(cfg, "new", resume=OLD, overrides="train total_steps 5|optimizer nesterov False")
    ours, rate = read_checkpoint("new"), content["optimizer"]["param_groups"][0]["lr"]
    momentum = ours["optimizer"]["state"][0]["momentum_buffer"]
    expected = content["state_dict"]["conv1.weight"] - rate * momentum
    torch.testing.assert_close(ours["state_dict"]["conv1.weight"], expected)

    old_momentum = content["optimizer"]["state"][0]["momentum_buffer"]
    torch.save(content | {"optimizer": content["optimizer"] | {"state": {}}}, OLD / LATEST)
    train(cfg, "without", resume=OLD, overrides="train total_steps 5|optimizer nesterov False")
    gradient = read_checkpoint("without")["optimizer"]["state"][0]["momentum_buffer"]
    torch.testing.assert_close(momentum, 0.9 * old_momentum + gradient)


def test_resuming_in_its_folder_keeps_its_files_and_its_best(cfg):
    best = write(cfg, BEST, steps=2, acc=99.0, best_acc=99.0)
    write(cfg, best_acc=99.0)
    originals = {name: (OLD / name).read_bytes() for name in (LATEST, BEST)}
    with pytest.raises(RunFolderError, match="already holds a run"):
        train(cfg, OLD)
    with pytest.raises(CheckpointError, match="does not fit the config"):
        train(cfg, OLD, resume=True, overrides="model widen_factor 2")
    assert {path.name: path.read_bytes() for path in OLD.iterdir()} == originals

    for total in (6, 8):
        metrics = train(cfg, OLD, resume=True, overrides=f"train total_steps {total}").metrics
        assert (metrics["step"], metrics["best"]["step"], metrics["best"]["top1"]) == (total, 2, 99.0)
    torch.testing.assert_close(read_checkpoint(OLD / BEST)["ema_state_dict"], best["ema_state_dict"], rtol=0, atol=0)
    assert {name: (OLD / f"semicls_{name}").read_bytes() for name in originals} == originals
    with pytest.raises(RunFolderError, match="has gone on"):
        train(cfg, OLD, resume=OLD / f"semicls_{LATEST}")


def test_a_best_that_semicls_never_saved_is_not_the_one_to_beat(cfg, warnings_logged):
    write(cfg, BEST, steps=2, acc=30.0, best_acc=30.0)
    latest = write(cfg, acc=40.0, best_acc=50.0)
    assert train(cfg, "new", resume=OLD).metrics["best"]["top1"] == 40.0
    assert read_checkpoint(Path("new", BEST))["state_dict"]["fc.weight"].equal(latest["state_dict"]["fc.weight"])
    assert "did not save its best model (50.00%)" in warnings_logged()


def resume_in(folder, cfg, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train(cfg, out, resume=OLD)


def test_comatchs_memory_comes_along_to_any_number_of_ranks(cfg, warnings_logged):
    cfg["train"]["trainer"] = dict(type="CoMatch", queue_batch=2)
    cfg["model"] |= dict(proj=True, low_dim=4)
    cfg["data"]["upipelinse"].append(cfg["data"]["upipelinse"][1])
    content = write(cfg, queue_feats=torch.randn(12, 4), queue_probs=torch.rand(12, 10), queue_ptr=6, notes=[1])
    resume_in(Path.cwd(), cfg, "1")
    with Ranks(2, resume_in, Path.cwd(), cfg, "2") as ranks:
        ranks.results()
    for count, pointer in ((1, 6), (2, 0)):
        state = read_checkpoint(str(count))["trainer"]
        assert state["queue_ptr"] == pointer
        for name in ("queue_feats", "queue_probs"):
            assert state[name].equal(content[name].repeat(count, 1))
    assert "also holds notes" in warnings_logged()


def test_a_plugin_gets_its_task_specific_info_back(cfg):
    cfg["train"]["trainer"] = dict(type="Everything", lambda_u=1.0, loss_x=dict(type="cross_entropy"))
    cfg["model"] |= dict(proj=True)
    write(cfg, counts=np.full(10, 100), calls=["earlier"], seen=Counter("aab"))
    train(cfg, "new", resume=OLD, overrides="train total_steps 5")
    info = unpack(read_checkpoint("new")["trainer"]["_extra_state"]["task_specific_info"], "cpu")
    assert (info["counts"].sum(), info["calls"]) == (1004, ["earlier", (2, 0, False, 0.999)])
    assert info["seen"].most_common(1) == [("a", 2)]


def test_resuming_needs_the_seed_where_it_decides_the_split(cfg):
    write(cfg)
    original = (OLD / LATEST).read_bytes()
    with pytest.raises(ConfigError, match="--seed"):
        train(cfg, OLD, resume=True, overrides="seed None")
    assert {path.name: path.read_bytes() for path in OLD.iterdir()} == {LATEST: original}
    assert train(cfg, OLD, resume=True, overrides="seed None|data num_labeled sup").metrics["step"] == 4


def test_a_missing_imagenet_split_is_never_drawn_for_a_checkpoint(cfg):
    path, offline = prepare("imagenet_fixmatch")
    cfg["data"], cfg["model"]["num_classes"] = load_config(path, offline)["data"], 2
    write(cfg)
    assert load(OLD, cfg).classes == ["0", "1"]
    with pytest.raises(DataError, match=r"1\.json.*anno_file"):
        evaluate(OLD, cfg)
    with pytest.raises(DataError, match=r"1\.json.*anno_file"):
        train(cfg, OLD, resume=True)
    assert not Path("data/splits").exists()


def test_a_resnet_with_its_default_thousand_classes_is_evaluated(cfg):
    path, offline = prepare("lists_classifier")
    cfg = load_config(path, offline)
    del cfg["model"]["num_class"]
    torch.save({"state_dict": build_model(cfg["model"]).state_dict(), "best_acc": 0.0}, OLD / LATEST)
    assert evaluate(OLD, cfg)["split"] == "test"
    assert len(load(OLD, cfg).classes) == 1000
