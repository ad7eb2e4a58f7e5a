"""Plain transcriptions of MixUp and sharpening, for the trainers that are built on them."""

import numpy as np
import torch

from ssl_toolbox import build_model


def seeded_draws(alpha, rows, seed=3):
    """The own share and the partners that the next step will draw, and the generator to give that step."""
    drawn = np.random.RandomState(seed).beta(alpha, alpha)
    partners = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    np.random.seed(seed)
    return max(drawn, 1 - drawn), partners.tolist(), torch.Generator().manual_seed(seed)


def small_network():
    return build_model(dict(type="mlp", hidden=[8]), num_classes=5, input_shape=(3,))


def plain_sharpen(p, T):
    return p ** (1 / T) / (p ** (1 / T)).sum()


def plain_mix(values, share, partners):
    return [share * values[row] + (1 - share) * values[partner] for row, partner in enumerate(partners)]


def assert_same_loss_and_gradients(actual, expected, *networks):
    weights = [weight for network in networks for weight in network.parameters()]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(loss, weights) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
