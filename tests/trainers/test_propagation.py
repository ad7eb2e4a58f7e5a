from contextlib import closing

import numpy as np
import pytest
import torch
from support.embeddings import TOO_LITTLE_TO_HOLD_OUT, blobs, untidy_set
from support.harness import learner_of, tiny

from ssl_toolbox import DATASETS, ConfigError, FeatureClassifier, Samples, Source, load, train
from ssl_toolbox.testing import Ranks

# As the first release's `fit` wrote it.
DESCENDING = dict(
    model=dict(type="probe", scale=4.0),
    data=dict(batch_size=256, mu=1),
    train=dict(trainer=dict(type="Propagation", clean=True, propagate=True), total_steps=200),
    optimizer=dict(type="SGD", lr=0.5, momentum=0.9, nesterov=True, weight_decay=0.01),
)


def solving(*widths):
    return dict(
        model=dict(type="probe", widths=list(widths)),
        data=dict(batch_size=8),
        train=dict(trainer=dict(type="Propagation", solve=True), total_steps=1),
        optimizer=dict(type="SGD", lr=0.0),
    )


EITHER_RECIPE = pytest.mark.parametrize("recipe", [DESCENDING, solving(32)], ids=["descending", "solving"])


@pytest.fixture
def learn(monkeypatch):
    def run(recipe, samples, num_classes, overrides="", unlabeled=None):
        source = Source(samples, list(range(num_classes)), unlabeled=unlabeled)
        monkeypatch.setitem(DATASETS.module_dict, "InMemory", lambda: source)
        learner = learner_of({**recipe, "seed": 0, "data": {**recipe["data"], "type": "InMemory"}}, overrides)
        with closing(learner.experiment):
            while learner.step < learner.settings.total_steps:
                learner.update()
        return learner.experiment.model.eval(), learner.experiment.trainer

    return run


@EITHER_RECIPE
def test_the_loop_trains_the_model_that_was_estimated(recipe, learn):
    features, truth, labels, confirmed = untidy_set()
    estimate = FeatureClassifier().fit(features, labels, confirmed=confirmed).estimate().balanced_accuracy
    model, trainer = learn(recipe, Samples(features, labels, extras={"confirmed": confirmed}), 3)
    fresh, classes = blobs([300, 300, 300, 0], noise=1.3, width=32, draw=2)
    accuracy = 100 * (model(fresh).logits.argmax(1) == classes).float().mean()
    assert estimate.low <= accuracy <= estimate.high
    assert accuracy == pytest.approx(estimate.value, abs=4)
    labeled = labels >= 0
    assert trainer.weights_x[confirmed[labeled]] == 1
    assert trainer.weights_x[(labels != truth)[labeled]].median() < 0.2
    assert not trainer.weights_u[labeled].any()
    assert (trainer.weights_u[truth == 3] == 0).float().mean() > 0.8


@EITHER_RECIPE
def test_a_separate_pool_and_an_interval_work(recipe, learn):
    features, truth = blobs([60, 60, 60], width=32, draw=1)
    pool, classes = blobs([50, 50, 50], width=32, draw=2)
    overrides = "train total_steps 6|train trainer interval 3"
    _, trainer = learn(recipe, Samples(features[::30], truth[::30]), 3, overrides, unlabeled=Samples(pool))
    assert (trainer.labels_u == classes).float().mean() > 0.95


@pytest.mark.parametrize(("features", "labels"), TOO_LITTLE_TO_HOLD_OUT)
def test_too_little_to_hold_out_still_trains(features, labels, learn):
    for recipe in (DESCENDING, solving(features.shape[1])):
        model, _ = learn(recipe, Samples(features, labels), 2, "train total_steps 3")
        assert model(features).logits.isfinite().all()


@pytest.mark.parametrize("model", [dict(type="probe"), dict(type="probe", widths=[12, 20])])
def test_the_probe_learns_under_the_plain_classifier(model, learn):
    recipe = DESCENDING | dict(model=model, train=dict(trainer="Classifier", total_steps=20))
    model, _ = learn(recipe, Samples(*blobs([50, 50, 50], width=32, draw=1)), 3)
    fresh, classes = blobs([50, 50, 50], width=32, draw=2)
    assert (model(fresh).logits.argmax(1) == classes).float().mean() > 0.95


@pytest.mark.parametrize(
    ("overrides", "arguments"),
    [
        ("", {}),
        ("model scale 1.5|ema decay 0.9", {}),
        ("train trainer clean False", dict(clean=False)),
        ("train trainer propagate False", dict(unlabeled_weight=0)),
        ("train trainer lambda_u 0.2|train trainer balance 0", dict(unlabeled_weight=0.2, balance=0)),
        ("train trainer neighbors 3|train trainer hops 2|seed 5", dict(neighbors=3, hops=2, random_state=5)),
    ],
)
def test_solving_gives_the_classifiers_probabilities(overrides, arguments, learn):
    features, _, labels, confirmed = untidy_set()
    groups = torch.arange(len(labels)) // 2
    samples = Samples(features, labels, extras={"confirmed": confirmed, "group": groups})
    model, _ = learn(solving(12, 20), samples, 3, overrides)
    fitted = FeatureClassifier([12, 20], **arguments).fit(features, labels, groups, confirmed)
    found = (model(features).logits + fitted.solution_.model.offsets).softmax(1)
    torch.testing.assert_close(found, torch.tensor(fitted.predict_proba(features)).float(), atol=1e-4, rtol=0)


def test_solving_needs_a_probe_with_widths():
    with pytest.raises(ConfigError, match=r"solve.*'probe' with widths"):
        learner_of(tiny(train=dict(trainer=dict(type="Propagation", solve=True))))


def trained_on_ranks(cfg, out):
    train(cfg, out)


def test_two_ranks_save_the_classifier_with_its_moving_average(tmp_path):
    features, _, labels, _ = untidy_set()
    np.savez(tmp_path / "rows.npz", features=features.numpy(), labels=np.array(["a", "b", "c", ""])[labels])
    cfg = solving(12, 20) | dict(seed=0, ema=dict(decay=0.9), log=dict(tensorboard=False))
    cfg["data"] |= dict(type="Features", train=str(tmp_path / "rows.npz"))
    with Ranks(2, trained_on_ranks, cfg, tmp_path / "run") as ranks:
        ranks.results()
    expected = FeatureClassifier([12, 20]).fit(features, labels).solution_.model.logits(features)
    np.testing.assert_allclose(load(tmp_path / "run").outputs(features).logits, expected, atol=1e-3)


def test_a_probe_that_reads_only_the_first_columns_is_solved_for_those(learn):
    features, truth = blobs([50] * 3, width=32)
    features[:, 20:] += 10 * truth[:, None]
    model, _ = learn(solving(20), Samples(features, truth), 3)
    assert (model(features.index_fill(1, torch.arange(20, 32), 0)).logits.argmax(1) == truth).float().mean() > 0.95
