"""Long-tailed splits, and unknown classes among the unlabelled images."""

import pytest
import torch

from ssl_toolbox import DATASETS, ConfigError, Samples, Source, build_dataset


def digits(seed=1, **keys):
    return build_dataset(dict(type="Digits", **keys), seed)


def sizes(values):
    return values.bincount().tolist()


@pytest.fixture
def like_cifar(monkeypatch):
    labels = torch.arange(50_000) % 10
    source = Source(Samples(torch.zeros(50_000, 1), labels, truth=labels), list("abcdefghij"))
    monkeypatch.setitem(DATASETS.module_dict, "Even", lambda: source)
    return lambda **keys: build_dataset(dict(type="Even", long_tail=keys), 1).splits


def test_the_sizes_are_those_of_the_published_splits(like_cifar):
    splits = like_cifar(labeled=1500, unlabeled=3000, ratio=100)
    assert sizes(splits["labeled"].labels) == [1500, 899, 539, 323, 193, 116, 69, 41, 25, 15]
    assert sizes(splits["unlabeled"].truth) == [3000, 1798, 1078, 646, 387, 232, 139, 83, 50, 30]
    assert not splits["unlabeled"].is_labeled.any()
    assert not torch.isin(splits["labeled"].rows, splits["unlabeled"].rows).any()


def test_the_unlabelled_set_has_its_own_ratio_and_direction(like_cifar):
    reversed_pool = like_cifar(labeled=10, unlabeled=512, ratio=2, unlabeled_ratio=512, reverse=True)["unlabeled"]
    assert sizes(reversed_pool.truth) == [2**power for power in range(10)]
    assert sizes(like_cifar(labeled=10, unlabeled=7, ratio=2, unlabeled_ratio=1)["unlabeled"].truth) == [7] * 10


def test_the_seed_alone_chooses_the_images():
    def chosen(seed):
        return digits(seed, long_tail=dict(labeled=20, unlabeled=50, ratio=10)).splits["labeled"].rows.tolist()

    assert chosen(1) == chosen(1) != chosen(2)


def test_unknown_classes_are_only_among_the_unlabelled():
    whole, data = digits(), digits(unknown_classes=["0", 4], num_labeled=16, val_size=80)
    assert list(data.classes) == list("12356789")
    assert sizes(data.splits["labeled"].labels) == [2] * 8
    assert len(data.splits["val"]) == 80
    assert data.splits["val"].is_labeled.all()
    train, test = sizes(whole.splits["labeled"].labels), sizes(whole.splits["test"].labels)
    assert sizes(data.splits["test"].labels) == test[1:4] + test[5:]
    assert sizes(data.splits["unlabeled"].truth)[8] == train[0] + train[4]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(long_tail=dict(labeled=50, unlabeled=50, ratio=100)), r"long_tail\.labeled: leaves the class '9' no"),
        (dict(long_tail=dict(labeled=100, unlabeled=100, ratio=10)), "needs 100 labelled and 100 unlabelled"),
        (dict(long_tail=dict(labeled=10, unlabeled=10, ratio=2), num_labeled=40), "data.num_labeled"),
        (dict(long_tail=dict(labeled=10, unlabeled=10, ration=2)), "'ratio'"),
        (dict(unknown_classes=["ten"]), "unknown_classes: there is no class 'ten'"),
        (dict(unknown_classes=list(range(9))), "leaves 1 of the 10"),
    ],
)
def test_an_impossible_split_is_one_message(keys, message):
    with pytest.raises(ConfigError, match=message):
        digits(**keys)
