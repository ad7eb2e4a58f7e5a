"""JoCoR, ELR and DivideMix against plain transcriptions of their formulas."""

import pytest
import torch
from support.harness import Passthrough, batch_of, leaf, ready_trainer, tiny
from support.mixup import assert_same_loss_and_gradients, plain_mix, plain_sharpen, seeded_draws, small_network

from ssl_toolbox import Batch, Step, train
from ssl_toolbox.trainers.parts.small_loss import smallest


def p(network, image):
    return network(image[None]).logits[0].softmax(0)


def kl(one, other):
    return (one * (one / other).log()).sum()


@pytest.fixture
def two_networks():
    def build(cfg, **run):
        torch.manual_seed(0)
        model = small_network()
        trainer = ready_trainer(cfg, model, new_network=small_network, **run)
        return trainer, model, trainer.peer

    return build


@pytest.mark.parametrize(("index", "kept"), [(0, 10), (1, 9), (3, 8), (5, 8), (50, 6)])
def test_jocor_follows_its_formulas(index, kept, two_networks):
    trainer, model, peer = two_networks(dict(type="JoCoR", noise_rate=0.4, ramp_steps=10, co_lambda=0.7))
    images, labels = 5 * torch.randn(10, 3), torch.arange(10) % 5
    actual = trainer.compute_loss(batch_of(images, labels=labels), None, model, Step(index, 100))["loss"]
    losses = []
    for image, label in zip(images, labels, strict=True):
        p1, p2 = p(model, image), p(peer, image)
        losses.append(0.3 * (-p1[label].log() - p2[label].log()) + 0.7 * (kl(p1, p2) + kl(p2, p1)))
    assert_same_loss_and_gradients(actual, sum(sorted(losses)[:kept]) / kept, model, peer)


def test_rounding_down_keeps_a_whole_share_whole():
    everyone = torch.ones(100, dtype=torch.bool)
    kept = [smallest(torch.rand(100), everyone, 1 - torch.tensor(n / 100), round_down=True).sum() for n in range(100)]
    assert kept == list(range(100, 0, -1))


def test_jocor_learns_nothing_from_the_samples_that_estimate_the_noise(two_networks):
    trainer, model, _ = two_networks(dict(type="JoCoR", noise_rate="auto"), labels=(labels := torch.arange(250) % 5))
    images = torch.randn(250, 3, requires_grad=True)
    trainer.compute_loss(batch_of(images, labels=labels), None, model, Step(0, 100))["loss"].backward()
    assert (images.grad == 0).all(1).sum() == 250 // 5


def test_elr_follows_its_formulas():
    torch.manual_seed(0)
    trainer, targets = ready_trainer(dict(type="ELR", beta=0.6, lambda_elr=2.0)), torch.zeros(20, 5)
    for indices in ([0, 1, 2, 3], [7, 2, 0, 9], [2, 9, 1, 19]):
        logits, labels = leaf((6 * torch.randn(4, 5)).tolist()), [index % 5 for index in indices]
        batch = batch_of(logits, labels=labels, indices=indices)
        actual, expected = trainer.compute_loss(batch, None, Passthrough(), Step(0, 1))["loss"], 0
        for row, label, index in zip(logits, labels, indices, strict=True):
            clamped = row.softmax(0).clamp(1e-4, 1 - 1e-4)
            targets[index] = 0.6 * targets[index] + 0.4 * clamped.detach() / clamped.detach().sum()
            expected += (-row.log_softmax(0)[label] + 2 * (1 - targets[index].clone() @ clamped).log()) / 4
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (actual, expected)))
        torch.testing.assert_close(trainer.targets, targets)


def test_elr_averages_a_repeated_sample_and_forgets_an_overflow():
    trainer = ready_trainer(dict(type="ELR", beta=0.5))
    guesses = torch.tensor([[0.6, 0.1, 0.1, 0.1, 0.1], [0.2, 0.5, 0.1, 0.1, 0.1]])
    for logits in (guesses.log(), torch.full((2, 5), torch.nan)):
        trainer.compute_loss(batch_of(logits, labels=[0, 0], indices=[5, 5]), None, Passthrough(), Step(0, 1))
        torch.testing.assert_close(trainer.targets[5], torch.tensor([0.2, 0.15, 0.05, 0.05, 0.05]))


CLEAN = {
    "mixed": [[0.9, 0.2], [0.1, 0.7], [0.65, 1.0], [0.55, 0.0]],
    "none clean": [[0.1, 0.2]] * 4,
    "none noisy": [[1.0, 0.8]] * 4,
}


@pytest.mark.parametrize("unlabeled", [0, 3])
@pytest.mark.parametrize("division", CLEAN)
def test_dividemix_follows_its_formulas(division, unlabeled, two_networks):
    keys = dict(warmup_steps=10, ramp_steps=20, threshold=0.6, T=0.4, alpha=3.0, lambda_u=8.0, lambda_prior=0.5)
    trainer, *networks = two_networks(dict(type="DivideMix", **keys))
    x, u, labels, indices = 3 * torch.randn(2, 4, 3), 3 * torch.randn(2, unlabeled, 3), [2, 0, 4, 4], [7, 5, 9, 14]
    trainer.clean[indices] = torch.tensor(CLEAN[division])
    share, partners, generator = seeded_draws(3.0, 8 + 2 * unlabeled)
    data_x, data_u = batch_of(*x, labels=labels, indices=indices), batch_of(*u) if unlabeled else Batch.empty()
    actual = trainer.compute_loss(data_x, data_u, networks[0], Step(15, 100, generator))["loss"]

    def guess(views, *judges):
        return sum(p(judge, view) for judge in judges for view in views).detach() / (2 * len(judges))

    images, expected = plain_mix([*x[0], *x[1], *u[0], *u[1]], share, partners), 0
    for number, network in enumerate(networks):
        w = [row[number] for row in CLEAN[division]]
        refined = [w[i] * torch.eye(5)[labels[i]] + (1 - w[i]) * guess(x[:, i], network) for i in range(4)]
        of_x = [refined[i] if w[i] > 0.6 else guess(x[:, i], *networks) for i in range(4)]
        of_u = [guess(u[:, i], *networks) for i in range(unlabeled)]
        targets = plain_mix([plain_sharpen(one, 0.4) for one in 2 * of_x + 2 * of_u], share, partners)
        predictions = [p(network, image) for image in images]
        clean = [row for row in range(8) if w[row % 4] > 0.6]
        rest = [row for row in range(len(images)) if row not in clean]
        expected += sum(-(targets[row] * predictions[row].log()).sum() / len(clean) for row in clean)
        expected += 8 * 5 / 20 * sum(((targets[row] - predictions[row]) ** 2).mean() / len(rest) for row in rest)
        expected += 0.5 * kl(torch.full((5,), 0.2), sum(predictions) / len(predictions))
    assert_same_loss_and_gradients(actual, expected, *networks)


@pytest.mark.parametrize("penalty", [False, True])
def test_dividemix_warms_up_with_cross_entropy(penalty, two_networks):
    trainer, *networks = two_networks(dict(type="DivideMix", warmup_steps=10, confidence_penalty=penalty))
    x, labels = 3 * torch.randn(2, 4, 3), [2, 0, 4, 4]
    actual = trainer.compute_loss(batch_of(*x, labels=labels), Batch.empty(), networks[0], Step(9, 100))["loss"]
    predictions = [(p(network, x[0, i]), labels[i]) for network in networks for i in range(4)]
    expected = sum(-q[label].log() + penalty * (q * q.log()).sum() for q, label in predictions) / 4
    assert_same_loss_and_gradients(actual, expected, *networks)


class Negated(Passthrough):
    def joint(self, views, labels=None):
        return super().joint([-view for view in views])


def divided(margins, index=10):
    """`clean` after a refresh in which the model gives each label this margin, and the peer its negative."""
    trainer = ready_trainer(dict(type="DivideMix", warmup_steps=10, interval=4), new_network=Negated)
    batch = batch_of(torch.eye(5)[0] * margins[:, None], labels=[0] * 20)
    if index % trainer.refresh_interval == 0:
        trainer.refresh(Passthrough(), lambda function: function(batch), Step(index, 100))
    return trainer.clean


MARGINS = torch.cat([torch.linspace(4, 5, 12), torch.linspace(-5, -4, 8)])


def test_each_network_gets_the_division_of_the_other():
    easy_for_model = (MARGINS > 0).float()
    torch.testing.assert_close(divided(MARGINS), torch.stack([1 - easy_for_model, easy_for_model], 1))


def test_divisions_start_at_the_end_of_the_warm_up():
    assert [index for index in range(20) if divided(MARGINS, index).min() < 1] == [10, 14, 18]


def test_equal_losses_are_clean_and_a_broken_one_is_not():
    margins = torch.tensor([torch.nan] + [1.0] * 19)
    assert divided(margins).tolist() == [[0, 0]] + [[1, 1]] * 19


@pytest.mark.parametrize(("num_labeled", "use", "guesses"), [(40, True, True), (40, False, False), (None, True, False)])
def test_dividemix_uses_unlabelled_images_if_there_are_any(num_labeled, use, guesses, tmp_path):
    trainer = dict(type="DivideMix", use_unlabeled=use)
    result = train(tiny(data=dict(num_labeled=num_labeled), train=dict(trainer=trainer, total_steps=4)), tmp_path)
    assert ("pseudo_acc" in (result.out / "train.log").read_text()) == guesses
    assert torch.load(result.checkpoint, weights_only=True)["reported"] == "ensemble"


def test_an_extended_dividemix_run_does_not_warm_up_again(tmp_path):
    cfg = tiny(data=dict(num_labeled=None), train=dict(trainer="DivideMix", total_steps=4), log=dict(interval=1))
    short = train(cfg, tmp_path / "short")
    train(cfg, tmp_path / "long", resume=short.checkpoint, overrides="train total_steps 24")
    assert (tmp_path / "long" / "train.log").read_text().count("keep_rate") == 20


def test_a_length_given_on_resume_replaces_the_saved_one(two_networks):
    short, *_ = two_networks("DivideMix", total_steps=12)
    long, *_ = two_networks(dict(type="DivideMix", ramp_steps=7), total_steps=1000)
    long.load_state_dict(short.state_dict())
    assert (long.warmup_steps, long.interval, long.refresh_interval, long.ramp_steps) == (3, 3, 3, 7)
