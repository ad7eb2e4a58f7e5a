"""People subclass these trainers, so each released method is still called through the instance."""

from unittest import mock

import pytest
import torch
from support.harness import batch_of, ready_trainer

from ssl_toolbox import Step, build_model

FAMILY = ["guess", "weak_probabilities", "targets", "unlabeled_objective", "unlabeled_share", "supervised_loss"]
PEERS = ["exchange", "forward_both", "score", "reduce", "add_terms"]


@pytest.mark.parametrize(
    ("cfg", "methods"),
    [
        (dict(type="FixMatch"), [*FAMILY, "forward_views"]),
        (dict(type="FixMatch", separate_weak_pass=True), [*FAMILY, "forward_views", "weak_alone"]),
        (dict(type="FixMatch", skip_rejected=True), [*FAMILY, "weak_alone"]),
        (dict(type="CoTeaching", noise_rate=0.0), PEERS),
        (dict(type="CoTeaching", noise_rate=0.0, accumulate="replay"), [*PEERS, "replay", "supervised_loss"]),
    ],
    ids=["joint", "separate", "skipping", "coteaching", "replay"],
)
def test_an_override_is_called(cfg, methods):
    def network():
        return build_model(dict(type="mlp", hidden=[6]), num_classes=5, input_shape=(3,))

    model = network()
    trainer = ready_trainer(cfg, model, new_network=network)
    spies = {name: mock.Mock(wraps=getattr(trainer, name)) for name in methods}
    with mock.patch.multiple(trainer, **spies):
        data_x, data_u = batch_of(torch.randn(4, 3), labels=[0, 1, 2, 3]), batch_of(*torch.randn(2, 8, 3))
        trainer.compute_loss(data_x, data_u, model, Step(0, 1))
    assert [name for name, spy in spies.items() if not spy.called] == []
