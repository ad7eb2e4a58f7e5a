import numpy as np
import pytest
import torch
from support.harness import Passthrough, batch_of, ready_trainer, tiny
from support.mixup import assert_same_loss_and_gradients, plain_mix, plain_sharpen, seeded_draws, small_network

from ssl_toolbox import ConfigError, Step, build_model, train
from ssl_toolbox.losses.mixing import MixUp, sharpen


@pytest.mark.parametrize(("index", "ramp", "weight"), [(0, 0.4, 0), (10, 0.4, 5), (70, 0.4, 20), (0, 0.0, 20)])
def test_mixmatch_follows_its_formulas(index, ramp, weight):
    torch.manual_seed(0)
    model, labels = small_network(), [0, 3, 3, 1]
    x, u1, u2 = 3 * torch.randn(4, 3), 3 * torch.randn(6, 3), 3 * torch.randn(6, 3)
    trainer = ready_trainer(dict(type="MixMatch", T=0.4, alpha=2.0, lambda_u=20.0, ramp=ramp))
    share, partners, generator = seeded_draws(2.0, 16)
    actual = trainer.compute_loss(batch_of(x, labels=labels), batch_of(u1, u2), model, Step(index, 100, generator))

    def p(image):
        return model(image[None]).logits[0].softmax(0)

    guesses = [plain_sharpen((p(one) + p(other)).detach() / 2, 0.4) for one, other in zip(u1, u2, strict=True)]
    images = plain_mix([*x, *u1, *u2], share, partners)
    targets = plain_mix([*torch.eye(5)[labels], *guesses, *guesses], share, partners)
    loss_x = sum(-(targets[row] * p(images[row]).log()).sum() for row in range(4)) / 4
    loss_u = sum(((targets[row] - p(images[row])) ** 2).sum() for row in range(4, 16)) / (12 * 5)
    torch.testing.assert_close(actual["loss_u"], loss_u)
    assert_same_loss_and_gradients(actual["loss"], loss_x + weight * loss_u, model)


def test_a_row_keeps_the_larger_share_of_itself_and_its_target_follows():
    np.random.seed(0)
    mixes = [MixUp.draw(6, 1.0, torch.Generator().manual_seed(seed)) for seed in range(300)]
    assert all(torch.equal(torch.cat(mix.before(torch.eye(6).split(2))), mix(torch.eye(6))) for mix in mixes)
    shares = torch.stack([mix(torch.eye(6)).diagonal().min() for mix in mixes])
    assert shares.min() >= 0.5
    assert shares.mean().item() == pytest.approx(0.75, abs=0.03)  # Beta(1, 1) is uniform


def test_sharpening_survives_zeros_and_a_tiny_temperature():
    assert sharpen(torch.tensor([[0.0, 0.4, 0.6]]), 1e-3).tolist() == [[0, 0, 1]]


def test_the_sampler_hears_of_the_given_labels():
    step, data_x = Step(0, 1), batch_of(torch.randn(4, 5), labels=[0, 1, 2, 3])
    ready_trainer("MixMatch").compute_loss(data_x, batch_of(*torch.randn(2, 4, 5)), Passthrough(), step)
    assert step.scores.batch.labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["MixMatch", "DivideMix"])
def test_mixing_composes_with_the_supervised_parts(name, tmp_path):
    parts = dict(loss_x="gce", reweight="GHM", sampler="imp", terms=["triplet"], perturb={"mode": "g"})
    result = train(tiny(train=dict(trainer=dict(type=name, **parts), total_steps=4)), tmp_path)
    assert "loss_triplet" in (result.out / "train.log").read_text()


@pytest.mark.parametrize("name", ["MixMatch", "DivideMix"])
@pytest.mark.parametrize(
    ("part", "key"),
    [(dict(loss_x=dict(type="cross_entropy", ignore_index=0)), "loss_x.ignore_index"), (dict(perturb={}), "perturb")],
)
def test_parts_that_need_hard_labels_are_refused_at_the_start(name, part, key):
    model = build_model(dict(type="mlp", hidden=[8], head="CosFace"), num_classes=5, input_shape=(3,))
    with pytest.raises(ConfigError, match=f"train.trainer.{key}: {name} mixes"):
        ready_trainer(dict(type=name, **part), model)
