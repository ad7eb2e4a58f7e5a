"""The built-in optimizers. An entry of `OPTIMIZERS` gets its parameter groups as `params`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ssl_toolbox.core import versions
from ssl_toolbox.core.config.arguments import check_arguments, signature_of
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, Positive, Probability
from ssl_toolbox.core.errors import ConfigError, keys_under
from ssl_toolbox.core.registry import OPTIMIZERS
from ssl_toolbox.optim.groups import SCHEDULE, parameter_groups
from ssl_toolbox.optim.state import adapt_loaded_states, zero_missing_momenta

Groups = list[dict[str, Any]]

_GROUPING_KEYS = ("no_decay", "lr_multipliers", "decay_multipliers", "group_settings", "layer_decay")


def build_optimizer(cfg: str | Mapping[str, Any], module: nn.Module | Iterable[tuple[str, nn.Parameter]]) -> Optimizer:
    """The optimizer that a config's `optimizer` section describes, for parameters already on their device."""
    if not isinstance(cfg, str | Mapping):
        raise ConfigError(f"got {cfg!r}, but it should be like dict(type='SGD', lr=0.03).", "optimizer")
    given = {"type": cfg} if isinstance(cfg, str) else dict(cfg)
    named = list(module.named_parameters() if isinstance(module, nn.Module) else module)
    with keys_under("optimizer"):
        if not any(parameter.requires_grad for _, parameter in named):
            raise ConfigError("the model has no parameter to train. Unfreeze a part of it.")
        takes_lars = "lars" in signature_of(OPTIMIZERS.lookup(given.get("type"))).parameters
        if not takes_lars and given.pop("lars", False):  # SemiCLS configs may say lars=False with any type
            raise ConfigError(f"{given['type']} has no LARS form. Use type='SGD', or remove this.", "lars")
        grouping = {key: given.pop(key) for key in _GROUPING_KEYS if key in given}
        groups = parameter_groups(**check_arguments(parameter_groups, grouping, {"named_parameters": named}))
        own_keys = [[key for key in group if key != "params"] for group, *_ in groups]
        for (group, _, decay), keys in zip(groups, own_keys, strict=True):
            _check_settings(given, group, [key for key in keys if decay or key != "weight_decay"])
        optimizer = OPTIMIZERS.build(given, siblings=_GROUPING_KEYS, params=[group for group, *_ in groups])
        if foreign := {key for keys in own_keys for key in keys} - {*optimizer.defaults, SCHEDULE, "weight_decay"}:
            raise ConfigError(f"'{min(foreign)}' can only be set for the whole optimizer. Move it.", "group_settings")
        if grouping.get("decay_multipliers") and not optimizer.param_groups[0].get("weight_decay"):
            raise ConfigError("there is no decay to multiply. Set weight_decay, or remove this.", "decay_multipliers")
    for group, (_, rate, decay) in zip(optimizer.param_groups, groups, strict=True):
        group["lr"] = group["initial_lr"] = group["lr"] * rate
        if "weight_decay" in group:
            group["weight_decay"] *= decay
    adapt_loaded_states(optimizer)
    _exempt_from_schedule(optimizer)
    return optimizer


def _check_settings(given: Mapping[str, Any], group: dict[str, Any], keys: list[str]) -> None:
    """A group's own settings get the checks of the optimizer's."""
    if not isinstance(group.get(SCHEDULE, True), bool):
        raise ConfigError(f"got {group[SCHEDULE]!r}, but it should be True or False.", f"group_settings.{SCHEDULE}")
    if own := {key: group[key] for key in keys if key != SCHEDULE}:
        whole = {key: value for key, value in given.items() if key != "type"} | own
        with keys_under("group_settings"):
            checked = check_arguments(
                OPTIMIZERS.lookup(given["type"]), whole, {"params": []}, [SCHEDULE], given["type"]
            )
        group.update({key: checked[key] for key in own})


def _exempt_from_schedule(optimizer: Optimizer) -> None:
    """Any scheduler writes into every group, so those that want none are put back before each update."""
    fixed: dict[int, dict[str, Any]] = {
        number: {key: group[key] for key in ("lr", "momentum", "betas") if key in group}
        for number, group in enumerate(optimizer.param_groups)
        if not group.get(SCHEDULE, True)
    }

    def put_back(optimizer: Optimizer, *_: Any) -> None:
        for number, settings in fixed.items():
            optimizer.param_groups[number].update(settings)

    if fixed:
        optimizer.register_step_pre_hook(put_back)


@OPTIMIZERS.register_module()
def SGD(
    params: Groups,
    lr: NonNegative,
    momentum: BelowOne = 0.0,
    weight_decay: NonNegative = 0.0,
    nesterov: bool = False,
    dampening: Probability = 0.0,
    lars: bool = False,
    trust_coefficient: Positive | None = None,
    fused: bool | None = None,
    foreach: bool | None = None,
) -> Optimizer:
    """Stochastic gradient descent with momentum; with `lars`, layer-wise trust ratios (You et al. 2017)."""
    is_damped = any(group.get("dampening", dampening) for group in params)
    if fused and (lars or is_damped):  # with dampening, a zeroed buffer would change the first step
        raise ConfigError("cannot be combined with lars or dampening. Remove it.", "fused")
    if trust_coefficient and not lars:
        raise ConfigError("applies only with lars=True. Set that, or remove this.", "trust_coefficient")
    settings: dict[str, Any] = dict(
        lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov, dampening=dampening
    )
    if lars:
        from timm.optim import Lars

        # timm's default adapts only where there is decay, which would make weight_decay=0 plain SGD.
        params = [group | {"always_adapt": "weight_decay" not in group} for group in params]
        return Lars(params, trust_coeff=trust_coefficient or 0.001, **settings, **versions.foreach_for(Lars, foreach))
    optimizer = torch.optim.SGD(params, **settings, **_kernels(params, False if is_damped else fused, foreach))
    if optimizer.defaults["fused"]:
        optimizer.register_step_pre_hook(zero_missing_momenta)
    return optimizer


@OPTIMIZERS.register_module()
def Adam(
    params: Groups,
    lr: NonNegative = 1e-3,
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.0,
    amsgrad: bool = False,
    fused: bool | None = None,
    foreach: bool | None = None,
) -> Optimizer:
    """Adam, with weight decay as an L2 penalty (Kingma and Ba 2015)."""
    return torch.optim.Adam(params, lr, betas, eps, weight_decay, amsgrad, **_kernels(params, fused, foreach))


@OPTIMIZERS.register_module()
def AdamW(
    params: Groups,
    lr: NonNegative = 1e-3,
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999),
    eps: Positive = 1e-8,
    weight_decay: NonNegative = 0.01,
    amsgrad: bool = False,
    fused: bool | None = None,
    foreach: bool | None = None,
) -> Optimizer:
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""
    return torch.optim.AdamW(params, lr, betas, eps, weight_decay, amsgrad, **_kernels(params, fused, foreach))


def _kernels(groups: Groups, fused: bool | None, foreach: bool | None) -> dict[str, Any]:
    """The fused kernel where the parameters allow it and the config does not choose; else as torch sees fit."""
    if fused and foreach:
        raise ConfigError("cannot be combined with foreach. Keep one.", "fused")
    parameters = [parameter for group in groups for parameter in group["params"]]
    if fused is None and foreach is None:
        fused = all(p.device.type in ("cpu", "cuda") and p.dtype in (torch.float32, torch.float64) for p in parameters)
    return {"fused": bool(fused), "foreach": foreach}
