"""RAdam, Ranger and AdaBound. `pytorch_optimizer` swallows unknown keywords, so these signatures say what is valid."""

from typing import Annotated

import torch
from pydantic import Field
from torch.optim import Optimizer

from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, Positive, PositiveInt, Probability
from ssl_toolbox.core.extras import import_extra
from ssl_toolbox.core.registry import OPTIMIZERS
from ssl_toolbox.optim.optimizers import Groups
from ssl_toolbox.optim.state import keep_on_load


@OPTIMIZERS.register_module()
def RAdam(
    params: Groups,
    lr: NonNegative = 1e-3,
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    foreach: bool | None = None,
) -> Optimizer:
    """Adam with a rectified variance in its first steps, and decoupled weight decay (Liu et al. 2020)."""
    return torch.optim.RAdam(params, lr, betas, eps, weight_decay, decoupled_weight_decay=True, foreach=foreach)


@OPTIMIZERS.register_module()
def Ranger(
    params: Groups,
    lr: NonNegative = 1e-3,
    betas: tuple[BelowOne, BelowOne] = (0.95, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    rho_threshold: Annotated[int, Field(ge=4)] = 4,
    lookahead_k: PositiveInt = 6,
    lookahead_alpha: Probability = 0.5,
    centralize_gradients: bool = False,
    foreach: bool | None = None,
) -> Optimizer:
    """RAdam inside Lookahead (Zhang et al. 2019).

    Args:
        rho_threshold: steps are those of SGD with momentum until RAdam's ρ reaches this.
        lookahead_k, lookahead_alpha: every k steps, slow weights go this share of the way to the model's, and
            replace them.
        centralize_gradients: subtracts its mean from each output unit's gradient (Yong et al. 2020).
    """
    optimizer = import_extra("pytorch_optimizer", "optimizers", "Ranger").Ranger(
        params,
        lr=lr,
        betas=betas,
        eps=eps,
        weight_decay=weight_decay,
        weight_decouple=True,
        n_sma_threshold=rho_threshold,
        degenerated_to_sgd=True,
        k=lookahead_k,
        alpha=lookahead_alpha,
        use_gc=centralize_gradients,
        foreach=foreach,
    )
    return keep_on_load(optimizer, "k", "alpha")


@OPTIMIZERS.register_module()
def AdaBound(
    params: Groups,
    lr: Positive = 1e-3,
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    final_lr: Positive = 0.1,
    gamma: Positive = 1e-3,
    amsbound: bool = False,
    foreach: bool | None = None,
) -> Optimizer:
    """Adam whose rates are clipped to a band that narrows to SGD's, with an L2 penalty (Luo et al. 2019).

    Args:
        final_lr: the rate that the band closes in on. Schedules and multipliers scale it as they scale `lr`.
        gamma: the band is about a factor of two to either side after 1 / `gamma` steps.
    """
    optimizer = import_extra("pytorch_optimizer", "optimizers", "AdaBound").AdaBound(
        params,
        lr=lr,
        betas=betas,
        eps=eps,
        weight_decay=weight_decay,
        weight_decouple=False,
        final_lr=final_lr,
        gamma=gamma,
        ams_bound=amsbound,
        foreach=foreach,
    )
    return keep_on_load(optimizer, "final_lr", "gamma")
