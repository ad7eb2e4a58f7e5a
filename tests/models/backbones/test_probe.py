import pytest
import torch
from support.embeddings import blobs

from ssl_toolbox import ConfigError, build_model


def test_the_probe_standardises_with_what_it_saw_in_training():
    features, _ = blobs([100, 100], width=32)
    probe = build_model({"type": "probe"}, num_classes=2, input_shape=(32,))
    for batch in features.split(64):
        probe(batch)
    restored = build_model({"type": "probe"}, num_classes=2, input_shape=(32,)).eval()
    restored.load_state_dict(probe.state_dict())
    embedded = restored(1000 * features).features
    torch.testing.assert_close(embedded.mean(0), torch.zeros(32), atol=1e-4, rtol=0)
    assert embedded.square().sum(1).mean().item() == pytest.approx(16, rel=1e-3)
    with pytest.raises(ConfigError, match="feature vectors"):
        build_model({"type": "probe"}, num_classes=2, input_shape=(3, 8, 8))
