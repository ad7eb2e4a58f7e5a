import numpy as np
import pytest

from ssl_toolbox import FeatureClassifier


def test_given_layer_weights_hold_against_the_labels():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    features = rng.normal(size=(200, 16))
    features[:, 8:] += 3 * labels[:, None]
    blind = FeatureClassifier([8, 8], layer_weights=[2, 0]).fit(features[:100], labels[:100])
    assert blind.layer_weights_.tolist() == [1, 0]
    assert blind.score(features[100:], labels[100:]) < 0.7
    with pytest.raises(ValueError, match="each of the 2 layers"):
        FeatureClassifier([8, 8], layer_weights=[1]).fit(features, labels)
