import pytest
import torch
import torch.nn.functional as F

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.labeling.cleaning import judge_labels
from ssl_toolbox.labeling.duplicates import components, find_duplicates, join_groups
from ssl_toolbox.labeling.folds import assign_folds
from ssl_toolbox.labeling.geometry import Geometry
from ssl_toolbox.labeling.intervals import mean_recall, paired_gain
from ssl_toolbox.labeling.neighbors import exact_nearest, partitioned_nearest
from ssl_toolbox.labeling.novelty import UNKNOWN, unknown_scores
from ssl_toolbox.labeling.propagation import propagate
from ssl_toolbox.labeling.ridge import Moments, class_scores
from ssl_toolbox.labeling.selection import choose_to_label


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def blobs(sizes, noise=1.0, width=48, seed=0):
    generator = rng(seed)
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centers = torch.randn(len(sizes), width, generator=generator)
    return 3 + centers[classes] + noise * torch.randn(len(classes), width, generator=generator), classes


def first_of_each(classes, count):
    return torch.cat([(classes == one).nonzero()[:count, 0] for one in classes.unique()])


def judge(features, labels, groups=None):
    geometry, rows = Geometry.of(features, groups, rng()), torch.arange(len(labels))
    return judge_labels(geometry, rows, labels, labels < 0, int(labels.max()) + 1, rng())


def test_partitioned_search_finds_nearly_all_true_neighbours():
    points = F.normalize(blobs([100] * 60)[0] - 3)
    truth = (points @ points.T).topk(10).indices
    assert torch.equal(exact_nearest(points, points, 10).positions, truth)
    found = partitioned_nearest(points, points, 10, rng())
    assert (found.positions[:, :, None] == truth[:, None]).any(2).float().mean() > 0.97
    torch.testing.assert_close(found.similarities, (points[:, None] * points[found.positions]).sum(2))


def test_components_and_groups_join_transitively():
    assert components(6, torch.tensor([5, 3, 4]), torch.tensor([3, 1, 2])).tolist() == [0, 1, 2, 1, 2, 1]
    copies, groups = torch.tensor([0, 1, 1, 3, 4, 5]), torch.tensor([70, 70, 9, 9, -1, -1])
    assert join_groups(copies, groups).tolist() == [0, 0, 0, 0, 4, 5]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_copies_and_bursts_are_found_at_any_scale(scale):
    features, _ = blobs([100, 100])
    burst = features[7] + 0.1 * torch.randn(40, 48, generator=rng(1))
    found = Geometry.of(scale * torch.cat([features, features[[3]], burst]), None, rng()).duplicate_of
    assert found.tolist() == [*range(200), 3, *[7] * 40]


def test_small_steps_do_not_chain_into_one_cluster():
    angles = torch.arange(60) * 0.05
    points = torch.stack([angles.cos(), angles.sin()], 1)
    clusters = find_duplicates(points, exact_nearest(points, points, 5), radius=0.002)
    assert clusters.bincount().max() == 2  # 1 - cos 0.05 is within the radius; 1 - cos 0.1 is beyond twice that


def test_folds_keep_units_whole_and_spread_each_class():
    labels, units = torch.tensor([0] * 40 + [1] * 5), torch.cat([torch.arange(40) // 4, 100 + torch.arange(5)])
    folds = assign_folds(labels, units, 5, rng())
    assert all(len(folds[units == unit].unique()) == 1 for unit in units)
    assert folds[:40].bincount().tolist() == [8] * 5
    assert folds[40:].bincount().tolist() == [1] * 5


def test_subtracted_moments_equal_a_fit_without_those_rows():
    from sklearn.linear_model import Ridge

    features, labels = blobs([30, 30, 30])
    geometry, rows, weights = Geometry.of(features, None, rng()), torch.arange(90), torch.rand(90, generator=rng())
    every, third = (Moments.of(geometry, rows[::n], labels[::n], weights[::n], 3) for n in (1, 3))
    inputs, kept = F.pad(geometry.both(rows), (0, 1), value=1.0), rows % 3 > 0
    reference = Ridge(2.0, fit_intercept=False).fit(inputs[kept], F.one_hot(labels[kept]), weights[kept].numpy())
    scores = class_scores(geometry, rows, (every - third).solve(2.0, 2.0))
    torch.testing.assert_close(scores, torch.tensor(reference.predict(inputs)).float(), atol=1e-4, rtol=0)


def test_flipped_labels_are_flagged_under_imbalance():
    features, truth = blobs([400, 150, 40])
    flipped = torch.arange(len(truth)) % 6 == 0
    verdicts = judge(features, truth.where(~flipped, (truth + 1 + torch.arange(len(truth)) // 6 % 2) % 3))
    assert (verdicts.flagged != flipped).sum() <= 3
    assert torch.equal(verdicts.suggested[flipped], truth[flipped])
    assert verdicts.wrong.mean() == pytest.approx(1 / 6, abs=0.03)


def test_flipped_labels_are_flagged_among_many_classes():
    features, truth = blobs([10] * 100, noise=0.8)
    flipped = torch.arange(1000) % 10 == 0
    others = (truth + torch.randint(1, 100, (1000,), generator=rng())) % 100
    assert (judge(features, truth.where(~flipped, others)).flagged != flipped).sum() <= 15


def test_right_labels_and_useless_features_flag_nothing():
    features, labels = blobs([150, 150, 4, 1])
    assert not judge(features, labels).flagged.any()
    assert not judge(torch.randn(600, 48, generator=rng()), torch.arange(600) % 4).flagged.any()


def test_a_group_cannot_vouch_for_its_own_wrong_labels():
    features, labels = blobs([200, 200])
    features[:20] = features[0] + 0.6 * torch.randn(20, 48, generator=rng(1))  # alike, yet no duplicates
    labels[:20], labels[200::10] = 1, 0
    groups = torch.arange(400).clamp_min(19)
    assert judge(features, labels, groups).wrong[:20].mean() > 100 * judge(features, labels).wrong[:20].mean()


def test_a_class_of_only_wrong_labels_keeps_one():
    features, labels = blobs([200, 200])
    labels[::10], labels[[5, 15, 205, 215]] = 1 - labels[::10], 2
    assert not judge(features, labels).flagged[labels == 2].all()


def test_propagation_follows_the_graph_and_assumes_no_class_sizes():
    features, truth = blobs([500, 100, 25], noise=1.6)
    geometry, rows = Geometry.of(features, None, rng()), first_of_each(truth, 1)
    guesses, _ = propagate(geometry, rows, truth[rows], torch.ones(3), torch.arange(len(truth)), 3)
    nearest_label = (geometry.points @ geometry.points[rows].T).argmax(1)
    assert (guesses == truth).float().mean() > (nearest_label == truth).float().mean() + 0.15


@pytest.mark.parametrize("counts", [(4, 4, 4, 4), (100, 100, 100, 4)])
def test_an_unseen_class_is_unknown_and_sparsely_labelled_ones_are_not(counts):
    features, truth = blobs([150] * 5)
    labels = truth.where(torch.arange(750) % 150 < torch.tensor([*counts, 0])[truth], NO_LABEL)
    unknown = unknown_scores(Geometry.of(features, None, rng()), labels, 4, rng()) > UNKNOWN
    assert unknown[truth == 4].float().mean() > 0.95
    assert unknown[truth < 4].sum() <= 3


def test_selection_starts_with_each_uncovered_cluster_and_skips_copies():
    features, truth = blobs([40] * 4)
    geometry = Geometry.of(torch.cat([features, features]), None, rng())
    chosen = choose_to_label(geometry, torch.arange(3), torch.arange(3, 320), torch.ones(317), 500, rng())
    assert sorted(truth[chosen[:3]].tolist()) == [1, 2, 3]
    assert sorted(chosen.tolist()) == list(range(3, 160))


def test_the_interval_is_wilsons_and_copies_do_not_narrow_it():
    hits, one_class = torch.arange(100) < 90, torch.zeros(100, dtype=torch.long)
    wilson = pytest.approx((0.9, 0.8256, 0.9448), abs=1e-4)
    assert mean_recall(hits, one_class, torch.arange(100)) == wilson
    assert mean_recall(hits.repeat(5), one_class.repeat(5), torch.arange(100).repeat(5)) == wilson


def test_the_balanced_interval_covers_the_truth_under_imbalance():
    classes, recalls = torch.tensor([0] * 200 + [1] * 30 + [2] * 6), torch.tensor([0.98, 0.9, 0.7])
    draws = torch.rand(300, len(classes), generator=rng()) < recalls[classes]
    intervals = [mean_recall(hits, classes, torch.arange(len(classes))) for hits in draws]
    assert sum(low <= recalls.mean() <= high for _, low, high in intervals) >= 0.93 * 300


def test_a_paired_gain_needs_evidence():
    units, right = torch.arange(100), torch.ones(100, dtype=torch.bool)
    for wrong, clear in ((0, False), (2, False), (15, True)):
        value, low, high = paired_gain(right, units >= wrong, units % 2, units)
        assert value == pytest.approx(wrong / 100)
        assert (low > 0) == clear
        assert high > value


def flags_in_two_classes(count, wrong, distance):
    """The first `wrong` samples of class 0 are labelled 1."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % 2
    features = distance * torch.randn(2, 192, generator=generator)[labels] + torch.randn(
        count, 192, generator=generator
    )
    labels[: 2 * wrong : 2] = 1
    geometry, confirmed = Geometry.of(features, None, generator), torch.zeros(count, dtype=torch.bool)
    return judge_labels(geometry, torch.arange(count), labels, confirmed, 2, generator).flagged.nonzero()[:, 0].tolist()


@pytest.mark.parametrize(("count", "wrong"), [(120, 6), (1000, 150)])
def test_errors_in_one_direction_are_found_between_classes_that_lie_far_apart(count, wrong):
    assert flags_in_two_classes(count, wrong, distance=3) == list(range(0, 2 * wrong, 2))


def test_features_that_tell_nothing_do_not_condemn_the_rarer_class():
    assert flags_in_two_classes(1000, 150, distance=0) == []


def test_evenly_scattered_samples_are_known_and_an_unseen_class_is_not():
    # In many dimensions, noise puts every sample about equally far from the labelled ones.
    generator, truth = torch.Generator().manual_seed(0), torch.arange(3000) % 5
    features = 0.25 * torch.randn(5, 768, generator=generator)[truth] + torch.randn(3000, 768, generator=generator)
    labels = truth.where((torch.arange(3000) < 1500) & (truth < 4), -1)
    unknown = unknown_scores(Geometry.of(features, None, generator), labels, 4, generator)[1500:] > UNKNOWN
    assert unknown[truth[1500:] < 4].float().mean() < 0.01
    assert unknown[truth[1500:] == 4].float().mean() > 0.99
