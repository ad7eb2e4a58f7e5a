"""Instance-dependent noise, CIFAR-100's look-alikes, and the data sets whose labels come noisy."""

import logging

import pytest
import torch
from scipy.stats import truncnorm
from support import formats
from support.harness import tiny

from ssl_toolbox import NOISES, DataError, Samples, build_dataset, build_model, compare, save_config, train
from ssl_toolbox.data.noise import _SUPERCLASSES, add_noise

TEN = list("abcdefghij")


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.4])
def test_instance_noise_moves_the_mean_of_its_truncated_normal(rate):
    labels = torch.arange(20_000) % 10
    noisy = add_noise(Samples(torch.rand(20_000, 4), labels), dict(type="instance", rate=rate), TEN, seed=1)
    expected = truncnorm(-rate / 0.1, (1 - rate) / 0.1, rate, 0.1).mean() if rate else 0
    assert noisy.noise_rate == pytest.approx(expected, abs=0.01)


def test_where_a_label_goes_depends_on_the_image_and_its_class():
    images = torch.randint(256, (20, 1, 28, 28), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    which, labels = torch.arange(4000) % 20, torch.arange(4000) // 2000
    noisy = add_noise(Samples(images[which], labels), dict(type="instance", rate=0.5), TEN, seed=1).labels
    moved = [[noisy[(which == n) & (labels == c) & (noisy != c)].bincount() for n in range(20)] for c in (0, 1)]
    assert sum(each.max() / each.sum() for each in moved[0]) / 20 > 0.7  # symmetric noise gives about 0.16
    favourites = [[int(each.argmax()) for each in own] for own in moved]
    assert len(set(favourites[0])) > 1
    assert favourites[0] != favourites[1]


def test_instance_noise_reads_photos_and_spares_the_unlabelled(tmp_path):
    formats.write_class_folders(tmp_path, ["a", "b", "unlabeled"], per_class=10)
    section = dict(type="ImageFolder", root=str(tmp_path), merge_unlabeled=True, noise=dict(type="instance", rate=0.5))
    labeled = build_dataset(section).splits["labeled"]
    assert len(labeled) == 20
    assert 0.15 < labeled.noise_rate < 0.85


def test_a_noise_plugin_sees_each_samples_own_input(monkeypatch):
    def by_sign(inputs):
        return torch.tensor([int(inputs[n] > 0) for n in range(len(inputs))])

    monkeypatch.setitem(NOISES.module_dict, "by_sign", by_sign)
    samples = Samples(torch.tensor([[1.0], [-1.0], [2.0]]), [0, 0, 0]).subset([2, 1])
    assert add_noise(samples, "by_sign", TEN, seed=1).labels.tolist() == [1, 0]


def test_cifar100s_classes_move_within_their_superclass():
    classes = sorted(_SUPERCLASSES.replace(",", " ").split())
    assert (len(set(classes)), classes[0], classes[4], classes[30], classes[99]) == (
        100,
        "apple",
        "beaver",
        "dolphin",
        "worm",
    )
    noisy = add_noise(Samples(torch.zeros(100), torch.arange(100)), dict(type="asymmetric", rate=1), classes, 1).labels
    assert [noisy[n] for n in (4, 30, 55, 72, 95)] == [30, 55, 72, 95, 4]  # the aquatic mammals' official numbers
    assert noisy[noisy[noisy[noisy[noisy]]]].equal(torch.arange(100))
    assert (noisy != torch.arange(100)).all()


def test_preact_resnet18_has_its_size():
    convolutions = 3 * 64 * 9 + 4 * 64 * 64 * 9 + sum((w // 2) * w * 10 + 3 * w * w * 9 for w in (128, 256, 512))
    norms = 2 * (5 * 64 + sum(w // 2 + 3 * w for w in (128, 256, 512)))
    model = build_model("preact_resnet18", num_classes=10)
    assert sum(each.numel() for each in model.parameters()) == convolutions + norms + 5130 == 11_171_274
    assert model(torch.zeros(2, 3, 32, 32)).features.shape == (2, 512)


def test_clothing1m_trains_on_the_noisy_labels_and_scores_by_the_clean(tmp_path):
    formats.write_clothing1m(tmp_path)
    data = build_dataset(dict(type="Clothing1M", root=str(tmp_path)))
    assert data.classes == ["T-Shirt", "Shirt", "Down Coat"]
    labels = [data.splits[name].labels.tolist() for name in ("labeled", "val", "test")]
    assert labels == [[0, 1, 2, 0, 1, 2], [1, 2], [0, 1, 2]]


def test_mini_webvision_is_the_first_classes(tmp_path):
    formats.write_webvision(tmp_path)
    data = build_dataset(dict(type="WebVision", root=str(tmp_path), classes=2))
    assert data.classes == ["n01440764 tench", "n01443537 goldfish"]
    assert [data.splits[name].labels.tolist() for name in ("labeled", "test")] == [[0, 0, 1, 1], [1, 0]]
    for file in (tmp_path / "google/q0002").iterdir():
        file.unlink()
    with pytest.raises(DataError, match=r"no image .*q0002"):
        build_dataset(dict(type="WebVision", root=str(tmp_path)))


def test_a_score_against_noisy_labels_says_so(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        result = train(tiny(data=dict(noise=dict(type="symmetric", rate=0.4), val_size=300)), tmp_path / "run")
    lines = (result.out / "train.log").read_text().splitlines()
    assert ["noisy labels" in line for line in lines if "top1" in line] == [True, True, False]  # val, val, test
    assert result.metrics["val_noise_rate"] == pytest.approx(0.4, abs=0.08)
    assert "test_noise_rate" not in result.metrics


def test_so_does_a_table(tmp_path):
    formats.write_class_folders(tmp_path / "photos", per_class=10, side=8)
    data = dict(type="ImageFolder", root=str(tmp_path / "photos"), image_size=8, val_size=10, batch_size=4)
    cfg = tiny(train=dict(trainer="Classifier", total_steps=1))
    save_config(cfg | dict(data=data | dict(noise=dict(type="symmetric", rate=0.6))), tmp_path / "ce.py")
    assert "scored against noisy labels: ce." in compare([tmp_path / "ce.py"], tmp_path / "out", seeds=[1]).markdown()
