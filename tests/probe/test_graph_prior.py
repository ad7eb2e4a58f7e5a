import torch.nn.functional as F
from support.embeddings import blobs, few_labels, first_of_each

from ssl_toolbox import FeatureClassifier


def test_one_label_a_class_follows_the_graph_and_assumes_no_class_sizes():
    features, truth = blobs([500, 100, 25], noise=1.6)
    points = F.normalize(features - features.mean(0))
    nearest_label = (points @ points[first_of_each(truth, 1)].T).argmax(1)
    accuracy = FeatureClassifier().fit(features, few_labels(truth, 1)).score(features, truth)
    assert accuracy > (nearest_label == truth).float().mean() + 0.15
