"""A pretrained backbone in an ordinary config. It is tiny and random, takes 16 px, and wants a mean of 0.5."""

import shutil
from pathlib import Path

import pytest
import torch
from support.fitting import COLOURS, save, save_backbone
from support.harness import learner_of
from torch import nn

import ssl_toolbox
from ssl_toolbox import ConfigError, build_dataset, build_model, build_optimizer
from ssl_toolbox.core.checkpoint import read_checkpoint, write_checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.engine.experiment import Experiment

IMAGENET = dict(type="Normalize", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("pretrained")
    save_backbone(home / "net")
    for number, name in enumerate(COLOURS):
        for n in range(10):
            save(home / "photos" / f"class{number}" / f"{n}.png", name, 10 * number + n)
    return home


def config(home, data=(), **model):
    return dict(
        seed=1,
        data=dict(type="ImageFolder", root=str(home / "photos"), test_size=0.2, batch_size=4) | dict(data),
        model=dict(type="pretrained", backbone=str(home / "net")) | model,
        train=dict(total_steps=2, trainer="FixMatch"),
    )


def test_a_copy_of_a_test_image_does_not_train(home, tmp_path):
    photos, pool = (
        shutil.copytree(home / "photos", tmp_path / "photos"),
        shutil.copytree(home / "photos", tmp_path / "pool"),
    )
    for file in sorted(photos.glob("*/*")):
        shutil.copy(file, file.with_name(f"again {file.name}"))
    splits = build_dataset(dict(type="ImageFolder", root=str(photos), unlabeled=str(pool), test_size=0.2)).splits
    contents = {name: {Path(each.name(n)).read_bytes() for n in range(len(each))} for name, each in splits.items()}
    assert not contents["test"] & (contents["labeled"] | contents["unlabeled"])
    assert len(contents["test"] | contents["labeled"]) == 30


@pytest.mark.parametrize(
    ("data", "model", "side"),
    [({}, {}, 16), ({}, dict(image_size=24), 24), (dict(image_size=32), {}, 32), (dict(grayscale=True), {}, 16)],
)
def test_default_pipelines_give_the_size_and_normalisation_that_the_backbone_takes(home, data, model, side):
    experiment = Experiment(load_config(config(home, data, **model)), torch.device("cpu"))
    assert (tuple(experiment.model_context["input_shape"]), experiment.model.encoder.image_size) == (
        (3, side, side),
        side,
    )
    for stream in experiment.streams.values():
        assert {each.normalization[0][0] for each in stream.loader.pipelines} == {0.5}


def test_small_grey_images_are_enlarged_and_the_checkpoint_scores_and_predicts_alike(home, tmp_path):
    cfg = config(home, finetune=1) | dict(data=dict(type="Digits", num_labeled=40, batch_size=4))
    result = ssl_toolbox.train(cfg, tmp_path)
    assert tuple(read_checkpoint(tmp_path)["model_context"]["input_shape"]) == (3, 16, 16)
    assert ssl_toolbox.evaluate(tmp_path)["loss"] == pytest.approx(result.metrics["loss"], rel=1e-4)
    assert len(ssl_toolbox.load(tmp_path).predict([home / "photos/class0/0.png"])) == 1


def test_a_run_that_was_trained_with_other_statistics_is_scored_with_those(home, tmp_path):
    ssl_toolbox.train(config(home), tmp_path)
    stored = read_checkpoint(tmp_path)
    stored["preprocessing"]["pipeline"][-1] = IMAGENET
    write_checkpoint(tmp_path / "old.pth.tar", stored)
    test = build_dataset(config(home)["data"]).splits["test"]
    logits = ssl_toolbox.load(tmp_path / "old.pth.tar").outputs([test.name(n) for n in range(len(test))]).logits
    expected = float(nn.functional.cross_entropy(logits, test.labels))
    assert ssl_toolbox.evaluate(tmp_path / "old.pth.tar")["loss"] == pytest.approx(expected, rel=1e-4)
    assert ssl_toolbox.evaluate(tmp_path)["loss"] != pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        (dict(image_size=32), dict(image_size=16), "data.image_size: is 32"),
        (dict(image_size=32, cache_features=True), {}, "data.image_size: is 32"),
        (dict(labeled_pipelines=[[dict(type="Resize", size=[32, 32])]]), dict(image_size=16), "pipelines give 32 px"),
        ({}, dict(drop_path=0.1), "fine-tuned"),
        (dict(test_size=28), {}, "data.test_size: this would take 28 of 30"),
    ],
)
def test_what_disagrees_is_refused(home, data, model, message):
    with pytest.raises(ConfigError, match=message):
        learner_of(config(home, data, **model))


def test_the_test_share_is_stratified_the_same_for_every_seed_and_never_trained_on(home):
    one, other = (build_dataset(config(home, dict(num_labeled=6))["data"], seed).splits for seed in (1, 2))
    names = {key: {samples.name(n) for n in range(len(samples))} for key, samples in one.items()}
    assert one["test"].labels.bincount().tolist() == [2, 2, 2]
    assert names["test"] == {other["test"].name(n) for n in range(6)}
    assert (len(names["unlabeled"]), names["test"] & (names["unlabeled"] | names["labeled"])) == (24, set())


def rates(model, **keys):
    optimizer = build_optimizer(dict(type="SGD", lr=1.0, **keys), model)
    of_weight = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    return {name: of_weight[weight] for name, weight in model.named_parameters() if weight.requires_grad}


def test_the_rate_decays_from_the_head_down_to_the_embeddings(home):
    found = rates(build_model(config(home, finetune="all")["model"], num_classes=3), layer_decay=0.5)
    for part, rate in {"head": 1, "model.layernorm": 0.5, ".1.": 0.5, ".0.": 0.25, "embeddings": 0.125}.items():
        assert {value for name, value in found.items() if part in name} == {rate}, part
    with pytest.raises(ConfigError, match="pretrained"):
        rates(nn.Linear(2, 2), layer_decay=0.5)


def test_an_adapter_gets_the_rate_of_the_weight_that_it_adapts(home):
    pytest.importorskip("peft")
    model = build_model(config(home, finetune="lora")["model"], num_classes=3)
    found = rates(model, layer_decay=0.5, lr_multipliers={"encoder.model": 0.1})
    for part, rate in {"head": 1, "/1/": 0.05, "/0/": 0.025}.items():
        assert {value for name, value in found.items() if part in name} == {rate}, part


@pytest.mark.parametrize("finetune", ["all", 1])
def test_drop_path_acts_only_in_training(home, finetune):
    model = build_model(config(home, finetune=finetune, drop_path=0.5)["model"], num_classes=3)
    images = torch.randn(1, 3, 16, 16).expand(32, -1, -1, -1)
    assert model.train().vectors(images).std(0).max() > 1e-3
    assert model.eval().vectors(images).std(0).max() < 1e-5


@pytest.mark.parametrize(("finetune", "changes"), [("all", True), (2, False), (0, False)])
def test_batch_statistics_follow_the_data_only_if_the_whole_backbone_trains(finetune, changes):
    cfg = dict(type="pretrained", backbone="resnet10t", image_size=32, finetune=finetune)
    model = build_model(cfg, num_classes=3, fetch_weights=False).train()
    model(torch.randn(4, 3, 32, 32) + 1)
    assert any(each.running_mean.any() for each in model.modules() if isinstance(each, nn.BatchNorm2d)) == changes
