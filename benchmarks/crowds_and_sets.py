"""`FeatureClassifier` beside cleanlab, on real votes and on multi-label images.

    python benchmarks/crowds_and_sets.py DATA_ROOT [--draws 10]

DATA_ROOT is what prepare_data.py writes. It needs `pip install cleanlab`. The peers read the last layer's features,
through logistic probes whose penalty is cross-validated on the given labels.
"""

import argparse
from pathlib import Path

import image_sets
import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from cleanlab.multilabel_classification.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.preprocessing import normalize

from ssl_toolbox import FeatureClassifier

TRAINING, TOGGLED, FEW, FEW_VOTED = 700, 0.2, 10, 90


def tuned_probe(features: np.ndarray, labels: np.ndarray) -> LogisticRegression:
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100, 1000]}, scoring="neg_log_loss", cv=3)
    return search.fit(features, labels).best_estimator_


def for_peers(images: image_sets.ImageSet) -> np.ndarray:
    features = images.last_layer.astype(np.float32)
    return normalize(features - features.mean(0))


def crowd(root: Path, draws: int) -> dict[str, float]:
    images, folder = image_sets.sample(root, "labelme"), root / "labelme_crowd"
    listed = pd.read_csv(folder / "votes.csv")
    listed["label"] = np.unique(listed["label"], return_inverse=True)[1]
    votes = listed.pivot_table("label", "path", "annotator", "first")
    votes = votes.loc[[path.relative_to(folder).as_posix() for path in images.paths]].reset_index(drop=True)
    features, majority = for_peers(images), get_majority_vote_label(votes)
    cv_probs = cross_val_predict(tuned_probe(features, majority), features, majority, cv=5, method="predict_proba")
    crowdlab = get_label_quality_multiannotator(votes, cv_probs, verbose=False)["label_quality"]["consensus_label"]
    classifier = FeatureClassifier(images.widths)
    ours = classifier.fit(images.features, votes=votes).consensus()[0]
    found = {"Majority": majority, "CROWDLAB": crowdlab.to_numpy(), "`fit`": ours}
    few = [np.random.default_rng(seed).permutation(len(votes))[:FEW_VOTED] for seed in range(1, draws + 1)]
    fitted = (classifier.fit(images.features[rows], votes=votes.iloc[rows]).consensus() for rows in few)
    consensus, confidence = map(np.concatenate, zip(*fitted, strict=True))
    right = consensus == images.truth[np.concatenate(few)]
    return {name: 100 * (labels == images.truth).mean() for name, labels in found.items()} | {
        f"`fit` on {FEW_VOTED} images": 100 * right.mean(),
        "its mean confidence": 100 * confidence.mean(),
        "its wrong ones above 0.98": 100 * (confidence[~right] > 0.98).mean(),
    }


def multi_label(images: image_sets.ImageSet, truth: np.ndarray, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(images)), [TRAINING])
    features, classifier = for_peers(images), FeatureClassifier(images.widths)

    def score(probabilities: np.ndarray) -> float:
        return 100 * average_precision_score(truth[test], probabilities)

    def probe_score(probes: list[LogisticRegression]) -> float:
        return score(np.stack([probe.predict_proba(features[test])[:, 1] for probe in probes], 1))

    given, toggled = truth[train].copy(), rng.permutation(TRAINING) < TOGGLED * TRAINING
    given[toggled, rng.integers(given.shape[1], size=toggled.sum())] ^= 1
    probes = [tuned_probe(features[train], column) for column in given.T]
    pairs = list(zip(probes, given.T, strict=True))
    cv_probs = [cross_val_predict(probe, features[train], y, cv=5, method="predict_proba")[:, 1] for probe, y in pairs]
    theirs = find_label_issues([row.nonzero()[0].tolist() for row in given], np.stack(cv_probs, 1), n_jobs=1)
    classifier.fit(images.features[train], given)
    ours = np.isin(np.arange(TRAINING), [issue.row for issue in classifier.label_issues()])
    figures = {
        "Toggled, flagging F1: cleanlab": 100 * f1_score(toggled, theirs),
        "Toggled, flagging F1: `fit`": 100 * f1_score(toggled, ours),
        "Toggled, mAP: cleanlab": probe_score([probe.fit(features[train][~theirs], y[~theirs]) for probe, y in pairs]),
        "Toggled, mAP: `fit`": score(classifier.predict_proba(images.features[test])),
    }

    chosen = np.unique([rng.choice(np.flatnonzero(column), FEW, replace=False) for column in truth[train].T])
    classifier.fit(images.features[train], np.where(np.isin(np.arange(TRAINING), chosen)[:, None], truth[train], -1))
    return figures | {
        "Few, mAP: probe": probe_score([tuned_probe(features[train[chosen]], y) for y in truth[train[chosen]].T]),
        "Few, mAP: `fit`": score(classifier.predict_proba(images.features[test])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    for name, accuracy in crowd(options.root, options.draws).items():
        print(f"LabelMe, consensus: {name} {accuracy:.1f}", flush=True)

    folder = options.root / "scenes_multilabel"
    table = pd.read_csv(folder / "labels_onehot.csv", index_col="path")
    table = table.iloc[np.random.default_rng(12345).permutation(len(table))[-image_sets.SAMPLE_SIZE :]]
    images = image_sets.encoded(np.array([folder / path for path in table.index]), np.zeros(len(table)))
    draws = pd.DataFrame([multi_label(images, table.to_numpy(), seed) for seed in range(options.draws)])
    for name, values in draws.items():
        print(f"Scenes. {name} {values.mean():.1f} ± {values.std():.1f}")


if __name__ == "__main__":
    main()
