"""SemiCLS's configs run as written, without its faults."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support import formats
from support.harness import Passthrough, batch_of, leaf, ready_trainer, tiny
from support.semicls.files import HERE, prepare, write_lists

from ssl_toolbox import TRAINERS, CheckpointError, DataError, Step, build_dataset, load_config, train
from ssl_toolbox.compat.configs import read_as_semicls_does
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.files import read_config
from ssl_toolbox.data.pipeline import Pipeline
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.experiments.compare import compare
from ssl_toolbox.experiments.teacher_cache import cache_teacher

CONFIGS = sorted(path.stem for path in HERE.glob("*_*.py"))


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_of(name, overrides="", seed=1):
    cfg, offline = prepare(name)
    return build_dataset(read_as_semicls_does(load_config(cfg, f"{offline}|{overrides}"))["data"], seed)


def pixels(samples):
    return samples.items[samples.rows].permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_takes_a_step(name):
    cfg, offline = prepare(name)
    metrics = train(cfg, "run", overrides=f"{offline}|train total_steps 1").metrics
    assert (metrics["step"], metrics["split"]) == (1, "test")
    assert 0 < metrics["losses"][0][1] < float("inf")
    assert ("raw_top1" in metrics["history"][0]) == (name == "cifar10_fixmatch")
    assert read_checkpoint("run")["optimizer"]["state"]


@pytest.mark.parametrize(("seed", "folds", "fold"), [(3, 1, 3), (0, 1, 0), (1234, 1, 1)])
def test_the_seed_is_stl10s_fold_where_it_can_be(seed, folds, fold):
    labeled = data_of("stl10_comatch", f"data folds {folds}", seed).splits["labeled"]
    assert labeled.rows.tolist() == formats.write_stl10("elsewhere")["folds"][fold]


@pytest.mark.parametrize("keys", [["lanno_file"], ["uanno_file"], ["lanno_file", "uanno_file"]])
def test_npy_files_replace_cifars_split(keys):
    usual = data_of("cifar10_fixmatch").splits
    written = {"lanno_file": formats.pictures(10, 3, 32, seed=5), "uanno_file": formats.pictures(7, 1, 32, seed=6)}
    for key, (images, labels) in written.items():
        np.save(key, {"data": images, "label": labels.tolist()})
    splits = data_of("cifar10_fixmatch", "|".join(f"data {key} {key}.npy" for key in keys)).splits
    for key, split, labels in (("lanno_file", "labeled", "labels"), ("uanno_file", "unlabeled", "truth")):
        expected = written[key] if key in keys else (pixels(usual[split]), getattr(usual[split], labels))
        np.testing.assert_array_equal(pixels(splits[split]), expected[0])
        np.testing.assert_array_equal(getattr(splits[split], labels), expected[1])


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"data": MakesAFolder(), "label": [0]}, "asks to run"),
        ({"data": np.zeros((1, 3, 32, 32), np.uint8), "label": [0]}, r"\(1, 3, 32, 32\)"),
        ({"data": np.zeros((1, 32, 32, 3), np.uint8), "label": [10]}, "0 to 9"),
        (np.zeros(3), "numpy.save of dict"),
    ],
)
def test_a_bad_npy_file_is_named_and_runs_no_code(content, message):
    np.save("bad", content)
    with pytest.raises(DataError, match=f"bad.npy.*{message}"):
        data_of("cifar10_fixmatch", "data lanno_file bad.npy")
    assert not Path("made").exists()


def test_imagenets_split_is_drawn_once():
    splits = data_of("imagenet_fixmatch").splits
    content = json.loads(Path("data/splits/1.json").read_text())
    assert splits["labeled"].labels.bincount().tolist() == [13, 13]
    assert splits["unlabeled"].truth.bincount().tolist() == [2, 2]
    listed = sorted(map(tuple, content["labeled_samples"] + content["unlabeled_samples"]))
    assert listed == sorted((str(path), int(label)) for path, label in write_lists())
    assert data_of("imagenet_fixmatch", seed=2).splits["labeled"].names == splits["labeled"].names
    assert data_of("imagenet_fixmatch", "data anno_file 2.json", 2).splits["labeled"].names != splits["labeled"].names

    with pytest.raises(DataError, match=r"15 images of class 0.*128"):
        data_of("imagenet_fixmatch", "data anno_file 10.json|data percent 10")
    for text, message in [("{}", "labeled_samples"), ('{"labeled_samples": [["gone.png", 0]]}', "gone.png")]:
        Path("2.json").write_text(text)
        with pytest.raises(DataError, match=rf"2\.json.*{message}"):
            data_of("imagenet_fixmatch", "data anno_file 2.json")


def test_keys_that_semicls_does_not_read_change_nothing(warnings_logged):
    assert len(data_of("lists_classifier", "data num_labeled 2|data root nowhere").splits["labeled"]) == 6
    assert "data.num_labeled has no effect" in warnings_logged()
    cfg, offline = prepare("lists_classifier")
    train(cfg, "run", overrides=f"{offline}|train total_steps 1|ema use True|ema pseudo_with_ema True")
    assert "pseudo_with_ema has no effect" in warnings_logged()


def test_compare_and_cache_teacher_read_the_config_as_train_does():
    cfg, offline = prepare("lists_classifier")
    overrides = f"{offline}|train total_steps 1|data num_labeled 2|data root nowhere"
    compare([cfg], "grid", seeds=[1], overrides=overrides)
    run = Path("grid/lists_classifier/seed1")
    finished = (run / "metrics.json").read_text()
    compare([cfg], "grid", seeds=[1], overrides=overrides)
    assert (run / "metrics.json").read_text() == finished
    student = load_config(cfg, overrides)
    student["train"]["trainer"] = dict(type="KD", teacher=str(run))
    assert cache_teacher(student, "cache.npz").is_file()


@pytest.mark.parametrize(
    ("name", "overrides", "count"),
    [
        ("lists_classifier", "model num_class 4", 4),
        ("lists_classifier", "model num_class None|data num_classes 3", 3),
        ("folder_comatch_ccssl", "model num_classes 4", 4),
        ("imagenet_fixmatch", "model num_class 3", 3),
    ],
)
def test_a_list_has_at_least_the_configs_classes(name, overrides, count, warnings_logged):
    cfg, offline = prepare(name)
    Path("data/val.txt").write_text("data/val/0/0.png 2\ndata/val/1/0.png 1\n")
    data = build_dataset(read_as_semicls_does(load_config(cfg, f"{offline}|{overrides}"))["data"])
    assert (len(data.classes), data.splits["test"].labels.tolist(), data.unseen_test_classes) == (count, [2, 1], False)
    assert f"labels up to 1, but the config has {count} classes" in warnings_logged()
    with pytest.raises(DataError, match=r"val\.txt, line 1: '2' is not a training class"):
        build_dataset(read_as_semicls_does(load_config(cfg, offline))["data"])


@pytest.mark.parametrize("name", ["lists_classifier", "folder_comatch_ccssl"])
def test_repeated_lines_oversample_and_stay_on_one_side_of_a_split(name):
    data = load_config(*prepare(name))["data"]
    lines = [f"data/train/{label}/{number}.png {label}\n" for label in (0, 1) for number in range(4)]
    Path("data/labeled.txt").write_text("".join(lines + 2 * lines[4:]))
    assert build_dataset(data).splits["labeled"].labels.bincount().tolist() == [4, 12]
    splits = build_dataset(data | {"val_size": 4}).splits
    labeled, val = ({splits[key].name(n) for n in range(len(splits[key]))} for key in ("labeled", "val"))
    assert not labeled & val


@pytest.mark.parametrize(("name", "reduction"), [("Classifier", "sum"), ("CoMatch", "sum"), ("FixMatch", "mean")])
def test_a_summed_loss_is_obeyed_where_semicls_obeys_it(name, reduction):
    loss_x = dict(type="cross_entropy", reduction="sum", weight=[1, 2, 3, 4, 5])
    cfg = load_config({"data": {"type": "MyDataset"}, "train": {"trainer": {"type": name, "loss_x": loss_x}}})
    trainer = ready_trainer(read_as_semicls_does(cfg)["train"]["trainer"])
    batch = batch_of(leaf(np.arange(15).reshape(3, 5) % 4), labels=[0, 4, 2])
    expected = F.cross_entropy(batch.views[0], batch.labels, torch.arange(1.0, 6), reduction=reduction)
    torch.testing.assert_close(trainer.supervised_loss(Passthrough()(batch.views[0]), batch, Step(0, 1)), expected)


def test_steps_are_not_rounded_the_seed_is_saved_and_the_best_needs_no_checkpoint_epoch(monkeypatch):
    seen = []
    classifier = TRAINERS.lookup("Classifier")

    def spy(*arguments, compute_loss=classifier.compute_loss):
        seen.append((torch.is_anomaly_enabled(), Path("run/model_best.pth.tar").exists()))
        return compute_loss(*arguments)

    monkeypatch.setattr(classifier, "compute_loss", spy)
    train(tiny(train=dict(total_steps=3, eval_step=2, trainer="Classifier"), ckpt=dict(interval=1000)), "run", seed=7)
    assert seen == [(False, False), (False, False), (False, True)]
    assert read_config(Path("run/resolved_config.py"))["seed"] == 7


@pytest.mark.parametrize("flag", ["resume", "pretrained"])
def test_a_missing_file_does_not_start_afresh(flag):
    with pytest.raises(CheckpointError, match=r"no checkpoint gone\.pth\.tar"):
        train(tiny(), "run", **{flag: "gone.pth.tar"})


def test_untidy_lists_train_with_their_own_labels():
    """Tabs, blank lines, no label on line one, spaces, RGBA, and fewer labels than a batch."""
    cfg, offline = prepare("folder_comatch_ccssl")
    Image.new("RGBA", (28, 28)).save("data/train/0/with alpha.png")
    Path("data/labeled.txt").write_text("data/train/0/1.png\n\ndata/train/0/0.png\t0\ndata/train/1/0.png\t1\n\n")
    Path("data/unlabeled.txt").write_text("data/train/0/with alpha.png\n\ndata/train/1/1.png\n")
    for config, pool in ((cfg, 32), (HERE / "lists_classifier.py", 3)):
        splits = build_dataset(load_config(config)["data"]).splits
        assert (splits["labeled"].labels.tolist(), len(splits["unlabeled"])) == ([0, 1], pool)
    assert (
        train(cfg, "run", overrides=f"{offline}|train total_steps 1|data batch_size 4|data mu 8").metrics["step"] == 1
    )
    assert "pseudo_acc" not in Path("run/train.log").read_text()


def test_the_first_loader_error_is_reported():
    cfg, offline = prepare("imagenet_fixmatch")
    experiment = Experiment(load_config(cfg, f"{offline}|seed 1|model type resnet18"), torch.device("cpu"))
    stream = experiment.streams["labeled"]
    broken = Path(stream.loader.samples.name(int(stream.sampler.draw(0)[0])))
    broken.write_bytes(b"not an image")
    with pytest.raises(DataError, match=broken.name):
        next(stream)


def test_randaugment_takes_the_lowest_magnitude():
    images = torch.randint(256, (64, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pipeline = Pipeline([dict(type="RandAugmentMC", n=2, m=1, cutout=0)], True)
    augmented = pipeline.finish(images, torch.Generator().manual_seed(0))
    assert augmented.shape == images.shape
    assert not torch.allclose(augmented, images / 255)
