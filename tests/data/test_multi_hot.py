"""Several labels a sample, and several votes for one, on their way through the `data` section."""

import pytest
import torch

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.registry import DATASETS
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.samples import Samples, Source, concatenate
from ssl_toolbox.data.splits import without_small_classes

# Label a is on every second sample, b on every fifth, and c on the first three alone.
NUMBERS = torch.arange(100)
LABELS = torch.stack([NUMBERS % 2 == 0, NUMBERS % 5 == 0, NUMBERS < 3], 1).long()


@pytest.fixture
def build(monkeypatch):
    def build(source=None, seed=0, **keys):
        source = source or Source(Samples(NUMBERS[:, None].float(), LABELS, truth=LABELS), ["a", "b", "c"])
        monkeypatch.setitem(DATASETS.module_dict, "Given", lambda: source)
        return build_dataset({"type": "Given", **keys}, seed)

    return build


def test_unknown_labels_take_the_form_of_the_known():
    samples = Samples(torch.zeros(3, 1), [[0, 0], [1, 0], [-1, -1]])
    assert samples.multi_label
    assert samples.is_labeled.tolist() == [True, True, False]
    assert samples.truth.tolist() == samples.relabeled(None).labels.tolist() == [[-1, -1]] * 3
    assert samples.subset([2]).labels.tolist() == [[-1, -1]]
    joined = concatenate(Samples(torch.zeros(1, 1)), samples)
    assert joined.labels.tolist() == [[-1, -1], [0, 0], [1, 0], [-1, -1]]


@pytest.mark.parametrize("row", [[2, 0], [1, -1]])
def test_a_row_that_is_not_multi_hot_is_refused(row):
    with pytest.raises(DataError, match="row 1 of the labels"):
        Samples(torch.zeros(2, 1), [[0, 1], row])


def test_a_source_must_keep_to_one_form(build):
    train = Samples(torch.zeros(100, 1), LABELS)
    with pytest.raises(DataError, match="3 columns, but the data set has 2"):
        build(Source(train, ["a", "b"]))
    with pytest.raises(DataError, match="one form"):
        build(Source(train, ["a", "b", "c"], test=Samples(torch.zeros(1, 1), [0])))


@pytest.mark.parametrize("seed", range(4))
def test_the_labelled_split_shows_every_label_and_hides_the_rest(build, seed):
    data = build(seed=seed, num_labeled=12)
    labeled, pool = data.splits["labeled"], data.splits["unlabeled"]
    assert data.multi_label
    assert data.has_unlabeled
    assert len(labeled) == 12
    assert labeled.labels.equal(LABELS[labeled.rows])
    assert labeled.labels.sum(0).min() >= 2
    assert pool.labels.tolist() == [[-1] * 3] * 100
    assert pool.truth.equal(LABELS)


def test_validation_leaves_every_label_something_to_train_on(build):
    splits = build(val_size=0.9).splits
    assert sorted([*splits["val"].rows.tolist(), *splits["labeled"].rows.tolist()]) == list(range(100))
    assert len(splits["val"]) == 90
    assert splits["labeled"].labels.sum(0).min() >= 1


def test_toggling_changes_one_label_in_that_share_of_the_samples(build):
    data = build(noise={"type": "toggle", "rate": 0.2})
    assert (data.splits["labeled"].labels != LABELS).sum(1).bincount().tolist() == [80, 20]
    assert "20.0% of the label sets are wrong" in data.describe()


@pytest.mark.parametrize(
    "keys", [{"imbalance": 10}, {"noise": {"type": "pair", "rate": 0.1}}, {"num_labeled": 101}, {"corrections": "a"}]
)
def test_keys_that_cannot_apply_are_named(build, keys):
    with pytest.raises(ConfigError, match=f"data.{next(iter(keys))}"):
        build(**keys)


def test_merged_labels_are_a_union(build):
    source = Source(Samples(torch.zeros(4, 1), [[1, 0, 0], [0, 1, 1], [0, 1, 0], [-1, -1, -1]]), ["a", "b", "c"])
    data = build(source, rename_classes={"c": "a"})
    assert data.classes == ["a", "b"]
    assert data.splits["labeled"].labels.tolist() == [[1, 0], [1, 1], [0, 1]]


def test_a_rare_label_goes_but_its_samples_stay():
    samples, classes = without_small_classes(Samples(torch.zeros(100, 1), LABELS), ["a", "b", "c"], 4)
    assert classes == ["a", "b"]
    assert samples.labels.equal(LABELS[:, :2])


def test_votes_follow_their_classes_and_stay_out_of_the_pool(build):
    extras = {"votes": torch.tensor([[2, 1], [1, -1]]), "voters": torch.tensor([[0, 1], [1, -1]])}
    source = Source(Samples(torch.zeros(2, 1), [2, 1], extras=extras), ["a", "b", "c"], annotators=["ann", "bo"])
    data = build(source, rename_classes={"c": "a"})
    assert data.annotators == ["ann", "bo"]
    assert data.splits["labeled"].extras["votes"].tolist() == [[0, 1], [1, -1]]
    assert (data.splits["unlabeled"].extras["votes"] == -1).all()


def test_renaming_a_class_that_does_not_exist_is_refused():
    with pytest.raises(ConfigError, match=r"data\.rename_classes: there is no class 'nine'"):
        build_dataset(dict(type="Digits", rename_classes={"nine": "6"}))
