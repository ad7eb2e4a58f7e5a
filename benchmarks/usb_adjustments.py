"""Where usb_parity.py changes USB, to share our random draws or to follow the method's paper.

Each function prepares an algorithm, and returns what to call before each of its steps. benchmarks/README.md explains
the differences.
"""

from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import scipy.optimize
import torch
import torch.nn.functional as F

from ssl_toolbox import Batch
from ssl_toolbox.losses.mixing import MixUp

BeforeStep = Callable[[int, Batch, ExitStack], dict | None]


def _recorded(owner: Any, name: str, patches: ExitStack) -> list:
    """Everything that a function returns from now on."""
    results, function = [], getattr(owner, name)

    def recording(*arguments: Any, **options: Any) -> Any:
        results.append(function(*arguments, **options))
        return results[-1]

    patches.enter_context(mock.patch.object(owner, name, recording))
    return results


def dash(usb: Any, ours: Any, _: ExitStack) -> BeforeStep:
    """USB's own warm-up needs CUDA, and takes the first threshold from the test set. Here it is the labelled loss."""
    losses, plain_loss = [], usb.ce_loss
    usb.num_iter_per_epoch = 1  # it decays every ten epochs

    def labeled_loss(*arguments: Any, **options: Any) -> torch.Tensor:
        loss = plain_loss(*arguments, **options)
        losses.extend([loss.item()] if loss.ndim == 0 else [])
        return loss

    def before_step(index: int, _data_u: Batch, during: ExitStack) -> None:
        if index < ours.warmup:
            nothing = mock.patch.object(usb.hooks_dict["MaskingHook"], "masking", return_value=torch.zeros(1))
            during.enter_context(nothing)
            during.enter_context(mock.patch.object(usb, "ce_loss", labeled_loss))
        elif index == ours.warmup:
            usb.rho_init, usb.it = np.mean(losses), 0

    return before_step


def remixmatch(usb: Any, ours: Any, patches: ExitStack) -> BeforeStep:
    """It gets our rotation head's first weights, our turns and our blends."""
    blends, turns = _recorded(MixUp, "draw", patches), _recorded(torch, "randint", patches)
    for model in (usb.model, usb.ema_model):
        model.rot_classifier.load_state_dict(ours.rotation_head.state_dict())

    def before_step(_index: int, data_u: Batch, during: ExitStack) -> dict:
        during.enter_context(mock.patch.object(np.random, "beta", return_value=blends[-1].share))
        during.enter_context(mock.patch.object(torch, "randperm", return_value=blends[-1].partners))
        _, first, second = data_u.views
        turned = torch.stack([image.rot90(int(turn), (1, 2)) for image, turn in zip(first, turns[-1], strict=True)])
        return dict(x_ulb_s_0=first, x_ulb_s_1=second, x_ulb_s_0_rot=turned, rot_v=turns[-1])

    return before_step


def debiaspl(usb: Any, _ours: Any, _: ExitStack) -> None:
    """USB's loss lags one update of the running mean behind its pseudo-labels. Here both read the same."""
    compute_prob = usb.compute_prob

    def and_tell_the_loss(logits: torch.Tensor) -> torch.Tensor:
        probabilities = compute_prob(logits)
        usb.consistency_loss.set_param(usb.p_hat)
        return probabilities

    usb.compute_prob = and_tell_the_loss


def darp(usb: Any, _ours: Any, patches: ExitStack) -> BeforeStep:
    """The threshold judges the refined pseudo-label, as in the paper's code, and the solver's roots are exact."""
    hook, compute_prob = usb.hooks_dict["PseudoLabelingHook"], usb.compute_prob
    usb.compute_prob = lambda logits: hook.refine_pseudo_labels(usb.idx_ulb, compute_prob(logits), usb.it, usb.it)
    hook.gen_ulb_targets = lambda _algorithm, logits, **_: logits.argmax(1)

    def exact_root(function: Callable, _start: float, args: tuple, **_: Any) -> float:
        return scipy.optimize.brentq(lambda x: np.tanh(function(x, *args)), -1e7, 1e7, xtol=1e-14, maxiter=500)

    patches.enter_context(mock.patch.object(scipy.optimize, "newton", exact_root))
    patches.enter_context(np.errstate(all="ignore"))
    return lambda *_: None


def cossl(usb: Any, ours: Any, patches: ExitStack) -> BeforeStep:
    """Its head starts as ours, is stepped once, and gets our draws: features from the bank, and one-hot labels.

    With class numbers, USB's `argmax` takes every sample for class 0, and so blends none.
    """
    from semilearn.core.hooks import ParamUpdateHook

    (term,), head = ours.terms, usb.model.teacher_classifier
    draws, averaged = _recorded(term, "draw", patches), usb.ema_model.forward
    head.load_state_dict(term.network.head.state_dict())
    usb.hooks_dict["ParamUpdateHook"] = ParamUpdateHook()
    vars(usb.model)["module"] = SimpleNamespace(teacher_classifier=head)  # it expects DistributedDataParallel
    usb.ema_model.forward = lambda inputs: {"feat": inputs} if inputs.ndim == 2 else averaged(inputs)
    usb.ema_model.eval()
    usb.epoch = 0

    def before_step(_index: int, data_u: Batch, during: ExitStack) -> None:
        rows, partners, shares = draws[-1]
        is_seen, sizes = term.bank[rows].any(1), term.labels.bincount()
        rows, partners, shares = rows[is_seen], partners[is_seen], shares[is_seen]
        usb.mixup_prob = (1 - sizes / sizes.max()).tolist()
        usb.tfe_labeled_iter = iter([dict(x_lb=term.bank[rows], y_lb=F.one_hot(term.labels[rows], 10).double())])
        usb.tfe_unlabeled_iter = iter([dict(x_ulb_s=data_u.views[0][partners])])
        coins, blended = iter((shares == 1).tolist()), iter(shares[shares < 1, None].tolist())
        during.enter_context(mock.patch("random.random", side_effect=coins))
        during.enter_context(mock.patch.object(np.random, "uniform", side_effect=blended))
        during.enter_context(mock.patch.object(torch, "FloatTensor", torch.tensor))

    return before_step


ADJUSTMENTS: dict[str, Callable[[Any, Any, ExitStack], BeforeStep | None]] = dict(
    Dash=dash, ReMixMatch=remixmatch, DebiasPL=debiaspl, DARP=darp, CoSSL=cossl
)
