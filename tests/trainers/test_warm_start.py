"""A warm start: the teacher gives the first pseudo-labels, and then shares them with the model."""

import pytest
import torch
from support.harness import Passthrough, batch_of, leaf, ready_trainer

from ssl_toolbox import Step


def pseudo_labels(trainer, index):
    """The model is for class 0 by 6 and by 2, and the teacher for class 1 by 4."""
    made = ready_trainer(
        dict(type=trainer, warm_start=dict(cache="any")),
        num_classes=2,
        load_teacher=lambda *_: lambda batch: torch.tensor([[0.0, 4.0]] * 2),
    )
    weak, step = leaf([[6.0, 0.0], [2.0, 0.0]]), Step(index, 100)
    made.compute_loss(batch_of(leaf([[1.0, 0.0]]), labels=[0]), batch_of(weak, weak), Passthrough(), step)
    return step.observations[0].labels.tolist()


@pytest.mark.parametrize("trainer", ["FixMatch", "FlexMatch", "FreeMatch", "UDA"])
def test_the_teachers_share_fades_to_two_fifths(trainer):
    # Half-way down it is 0.7: 0.3 × 6 < 0.7 × 4. At the end 0.6 × 6 > 0.4 × 4 > 0.6 × 2.
    assert [pseudo_labels(trainer, index) for index in (0, 25, 40, 99)] == [[1, 1], [1, 1], [0, 1], [0, 1]]
