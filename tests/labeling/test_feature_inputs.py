import pytest
import torch

from ssl_toolbox import DataError, FeatureClassifier


def test_a_feature_that_is_not_finite_is_named():
    with pytest.raises(DataError, match="row 2"):
        FeatureClassifier().fit(torch.eye(4).index_fill(0, torch.tensor(2), torch.nan), [0, 1, 0, 1])
