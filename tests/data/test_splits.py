import numpy as np
import pytest
import torch
from support.goldens import semicls_cases

from ssl_toolbox import ConfigError, DataError, Samples, build_dataset
from ssl_toolbox.data.samplers.base import Shuffle
from ssl_toolbox.data.samples import concatenate
from ssl_toolbox.data.splits import balanced_split, label_repeats, validation_mask


def digits(seed=1, **keys):
    return build_dataset({"type": "Digits", **keys}, seed).splits


def rows(samples):
    return set(samples.rows.tolist())


@pytest.mark.parametrize("case", semicls_cases("split"))
def test_the_split_matches_semicls(case):
    given = case["hyperparameters"]
    repeats = label_repeats(given["num_labeled"], given["batch_size"], given["eval_step"], "expand_labels" in given)
    listed = balanced_split(
        torch.tensor(case["inputs"]["labels"]), "abcde", given["num_labeled"], given["seed"], repeats
    )
    assert listed.tolist() == case["expected"]["labeled"]


def test_splits_are_balanced_seeded_and_disjoint():
    splits = digits(num_labeled=40, val_size=100)
    assert splits["labeled"].labels.bincount().tolist() == [4] * 10
    assert splits["val"].labels.bincount().tolist() == [10] * 10
    assert rows(splits["labeled"]) < rows(splits["unlabeled"])
    assert len(rows(splits["unlabeled"]) | rows(splits["val"]) | rows(splits["test"])) == 1197 + 100 + 500
    assert (splits["unlabeled"].labels == -1).all()
    assert rows(digits(num_labeled=40, val_size=100)["labeled"]) == rows(splits["labeled"])
    assert rows(digits(2, num_labeled=40, val_size=100)["labeled"]) != rows(splits["labeled"])


def test_validation_keeps_groups_whole_and_empties_no_class():
    labels, groups = torch.tensor([0] * 30 + [1] * 3 + [2]), torch.arange(34) // 3
    for seed in range(10):
        held_out = validation_mask(labels, 3, 0.25, seed, groups)
        assert held_out.sum() == 9
        assert not set(groups[held_out].tolist()) & set(groups[~held_out].tolist())
        assert set(labels[~held_out].tolist()) == {0, 1, 2}


def test_a_long_tail_falls_geometrically_and_spares_held_out_data():
    full, tailed = digits()["labeled"].labels.bincount(), digits(imbalance=8)
    kept = tailed["labeled"].labels.bincount() / full
    assert kept[[0, 3, 6, 9]].tolist() == pytest.approx([1, 1 / 2, 1 / 4, 1 / 8], abs=0.005)
    assert len(tailed["test"]) == 500


@pytest.mark.parametrize("items", [torch.arange(4), [0, 1, 2, 3]])
def test_concatenation_keeps_items_with_their_labels(items):
    samples = Samples(items, [10, 11, 12, 13])
    joined = concatenate(samples.subset([3, 0]), samples.subset([1]))
    assert [int(joined.item(position)) for position in range(3)] == [3, 0, 1]
    assert joined.labels.tolist() == [13, 10, 11]


@pytest.mark.parametrize("size", [20, 3])
def test_a_shuffled_epoch_visits_every_sample_equally(size):
    sampler = Shuffle(labels=torch.zeros(size), batch_size=min(2 * size, 10), seed=1)
    first = np.concatenate([sampler.draw(number) for number in range(2)])
    assert len(set(np.bincount(first, minlength=size))) == 1
    assert not np.array_equal(sampler.draw(2), sampler.draw(0))


def test_symmetric_noise_always_changes_the_class_and_spares_the_test_set():
    splits = digits(noise=dict(type="symmetric", rate=0.4))
    labeled = splits["labeled"]
    shifts = ((labeled.labels - labeled.truth) % 10).bincount()
    assert shifts[1:].sum() == round(0.4 * 1297)
    assert shifts[1:].min() > 30  # 58 are expected of each
    assert splits["test"].labels.equal(splits["test"].truth)
    assert digits(noise=dict(type="symmetric", rate=0.4))["labeled"].labels.equal(labeled.labels)
    assert not digits(2, noise=dict(type="symmetric", rate=0.4))["labeled"].labels.equal(labeled.labels)


@pytest.mark.parametrize(
    ("noise", "moves"),
    [
        (dict(type="pair"), {(digit, (digit + 1) % 10) for digit in range(10)}),
        (dict(type="asymmetric"), {(2, 7), (3, 8), (5, 6), (6, 5), (7, 1)}),
        (dict(type="asymmetric", mapping={"4": "9", 0: 6}), {(4, 9), (0, 6)}),
    ],
)
def test_class_dependent_noise_makes_only_its_own_mistakes(noise, moves):
    labeled = digits(noise={**noise, "rate": 0.3})["labeled"]
    mistakes = [pair for pair in zip(labeled.truth.tolist(), labeled.labels.tolist(), strict=True) if len({*pair}) > 1]
    assert set(mistakes) == moves
    assert len(mistakes) == round(0.3 * sum(int((labeled.truth == source).sum()) for source, _ in moves))


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.npy", "a.txt"])
def test_labels_come_from_a_file(tmp_path, name):
    clean = digits()["labeled"].labels.numpy()
    sets, path = {"clean_label": clean, "worse_label": 9 - clean}, str(tmp_path / name)
    torch.save(sets, tmp_path / "a.pt")  # NumPy arrays, as in CIFAR-10N's own file
    np.savez(tmp_path / "a.npz", **sets)
    np.save(tmp_path / "a.npy", 9 - clean)
    np.savetxt(tmp_path / "a.txt", 9 - clean, "%d", newline="\r\n", encoding="utf-8-sig")
    key = "worse_label" if name in ("a.pt", "a.npz") else None
    labeled = digits(noise=dict(type="file", path=path, key=key))["labeled"]
    assert (labeled.labels.tolist(), labeled.truth.tolist()) == ((9 - clean).tolist(), clean.tolist())


@pytest.mark.parametrize(
    ("sets", "key", "error", "message"),
    [
        ({"a": np.zeros(5)}, None, DataError, "1297 training samples"),
        ({"a": np.full(1297, 10)}, None, DataError, "label 1 is 10"),
        (
            {"worse_label": np.zeros(1297), "b": np.zeros(1297)},
            "worst_label",
            ConfigError,
            "Did you mean 'worse_label'",
        ),
        ({"a": np.zeros(1297), "clean_label": np.zeros(1297)}, "a", DataError, "other data or another order"),
    ],
)
def test_a_label_file_for_other_data_is_refused(tmp_path, sets, key, error, message):
    np.savez(tmp_path / "a.npz", **sets)
    with pytest.raises(error, match=message):
        digits(noise=dict(type="file", path=str(tmp_path / "a.npz"), key=key))
