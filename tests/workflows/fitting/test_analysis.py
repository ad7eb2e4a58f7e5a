import pytest
import torch

from ssl_toolbox import DATASETS, ConfigError, DataError, build_model, load_config
from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.workflows.fitting import validation
from ssl_toolbox.workflows.fitting.analysis import analyse, find_leaks, rough_seconds


def blobs(sizes, noise=1.0, seed=1):
    centers = torch.randn(len(sizes), 32, generator=torch.Generator().manual_seed(0))
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    scatter = torch.randn(len(classes), 32, generator=torch.Generator().manual_seed(seed))
    return 3 + centers[classes] + noise * scatter, classes


@pytest.fixture
def learn(monkeypatch):
    def run(config, samples, num_classes, overrides="", unlabeled=None):
        source = Source(samples, list(range(num_classes)), unlabeled=unlabeled)
        monkeypatch.setitem(DATASETS.module_dict, "InMemory", lambda: source)
        cfg = load_config({**config, "seed": 0, "data": {**config["data"], "type": "InMemory"}}, overrides)
        learner = Learner(Experiment(cfg, torch.device("cpu")))
        while learner.step < learner.settings.total_steps:
            learner.update()
        learner.experiment.close()
        return learner.experiment.model.eval(), learner.experiment.trainer

    return run


@pytest.fixture(scope="module")
def untidy():
    """Three uneven classes with a tenth of their labels wrong and a third missing, and an unseen fourth class."""
    features, truth = blobs([400, 150, 45, 80], noise=1.3)
    rows = torch.arange(len(truth))
    labels = truth.where(rows % 10 > 0, (truth + 1) % 3).where((rows % 3 > 0) & (truth < 3), NO_LABEL)
    confirmed = rows == 10
    return features, truth, labels, confirmed, analyse(features.half(), labels, 3, confirmed=confirmed)


def test_an_untidy_set_is_understood(untidy):
    _, truth, labels, confirmed, found = untidy
    wrong = (labels != truth) & (labels != NO_LABEL) & ~confirmed
    assert (found.flagged != wrong).sum() <= 6
    assert not found.flagged[10]
    assert found.issue_scores[10] == 0
    assert found.noise_rate == pytest.approx(0.1, abs=0.03)
    assert found.unknown[truth == 3].float().mean() > 0.8
    assert found.unknown[truth < 3].sum() <= 3
    assert len(found.to_label.unique()) == 100
    assert (labels[found.to_label] == NO_LABEL).all()
    assert 3 in truth[found.to_label[:3]]
    assert found.estimate.confusion.sum(1).tolist() == labels[labels != NO_LABEL].bincount().tolist()


def test_the_loop_trains_the_model_that_was_estimated(untidy, learn):
    features, truth, labels, confirmed, found = untidy
    model, trainer = learn(found.config, Samples(features, labels, extras={"confirmed": confirmed}), 3)
    fresh, classes = blobs([300] * 3, noise=1.3, seed=2)
    accuracy = 100 * (model(fresh).logits.argmax(1) == classes).float().mean()
    assert found.estimate.balanced_accuracy.low <= accuracy <= found.estimate.balanced_accuracy.high
    assert accuracy == pytest.approx(found.estimate.balanced_accuracy.value, abs=4)
    labeled = labels != NO_LABEL
    assert trainer.weights_x[confirmed[labeled]] == 1
    assert trainer.weights_x[(labels != truth)[labeled]].median() < 0.2
    assert not trainer.weights_u[labeled].any()
    assert (trainer.weights_u[truth == 3] == 0).float().mean() > 0.8


def test_a_separate_pool_and_an_interval_work(untidy, learn):
    features, truth = blobs([60, 60, 60])
    few, pool = Samples(features[::30], truth[::30]), blobs([50, 50, 50], seed=2)
    overrides = "train total_steps 6|train trainer interval 3"
    _, trainer = learn(untidy[-1].config, few, 3, overrides, unlabeled=Samples(pool[0]))
    assert (trainer.labels_u == pool[1]).float().mean() > 0.95


def test_copies_do_not_inflate_the_estimate():
    features, labels = torch.randn(60, 64, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 2
    estimate = analyse(features.repeat(5, 1), labels.repeat(5), 2).estimate
    assert estimate.accuracy.low < 50 < estimate.accuracy.high < 75


def test_groups_do_not_inflate_the_estimate():
    features, groups = blobs([8] * 40, noise=0.8)
    assert analyse(features, groups % 2, 2, groups=groups).estimate.agreement.value < 70


def test_an_ingredient_that_hurts_is_dropped(monkeypatch):
    def misleading(*arguments, honest=validation.pseudo_targets):
        targets = honest(*arguments)
        return type(targets)(targets.rows, 1 - targets.labels, targets.weights)

    monkeypatch.setattr(validation, "pseudo_targets", misleading)
    features, truth = blobs([200, 200])
    found = analyse(features, truth.where(torch.arange(400) % 4 == 0, NO_LABEL), 2)
    assert found.estimate.unlabeled.verdict == "hurt"
    assert not found.estimate.unlabeled.used
    assert not found.config["train"]["trainer"]["propagate"]
    assert found.estimate.accuracy.value > 95


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (torch.eye(2), [0, 1]),
        (torch.eye(5), [0, 1, -1, -1, -1]),
        (torch.eye(2).repeat(4, 1), [0, 1, 0, 1, 0, 1, -1, -1]),
        (torch.zeros(3, 1), [0, 1, -1]),
        (torch.eye(5), [1, 1, 1, 1, -1]),
    ],
)
def test_too_little_to_hold_out_gives_no_estimate_and_still_trains(features, labels, learn):
    found = analyse(features, torch.tensor(labels), 2)
    assert found.estimate is None
    assert not found.flagged.any()
    assert found.unknown_scores.isfinite().all()
    model, _ = learn(found.config, Samples(features, labels), 2, "train total_steps 3")
    assert model(features).logits.isfinite().all()


def test_a_feature_that_is_not_finite_is_named():
    with pytest.raises(DataError, match="row 2"):
        analyse(torch.eye(4).index_fill(0, torch.tensor(2), torch.nan), torch.tensor([0, 1, 0, 1]), 2)


def test_leaks_are_the_copied_test_rows():
    train, test = blobs([100, 100])[0], blobs([20, 20], seed=2)[0]
    test[4], test[30] = train[17], train[150] + 0.05
    assert find_leaks(train, test) == [(4, 17), (30, 150)]


def test_the_forecast_grows_with_the_work():
    assert (
        0 < rough_seconds(100, 768, 5, 100) < rough_seconds(10**5, 768, 5, 100) < rough_seconds(10**5, 768, 999, 10**5)
    )


def test_the_probe_standardises_with_what_it_saw_in_training():
    features, probe = blobs([100, 100])[0], build_model({"type": "probe"}, num_classes=2, input_shape=(32,))
    for batch in features.split(64):
        probe(batch)
    restored = build_model({"type": "probe"}, num_classes=2, input_shape=(32,)).eval()
    restored.load_state_dict(probe.state_dict())
    embedded = restored(1000 * features).features
    torch.testing.assert_close(embedded.mean(0), torch.zeros(32), atol=1e-4, rtol=0)
    assert embedded.square().sum(1).mean().item() == pytest.approx(16, rel=1e-3)
    with pytest.raises(ConfigError, match="feature vectors"):
        build_model({"type": "probe"}, num_classes=2, input_shape=(3, 8, 8))


def test_the_probe_learns_under_the_plain_classifier(untidy, learn):
    features, truth = blobs([50, 50, 50])
    config = {**untidy[-1].config, "train": {"trainer": "Classifier", "total_steps": 20}}
    fresh, classes = blobs([50, 50, 50], seed=2)
    assert (learn(config, Samples(features, truth), 3)[0](fresh).logits.argmax(1) == classes).float().mean() > 0.95
