"""Sorts parameters into groups by weight decay and learning rate."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from torch.nn import Parameter
from torch.optim import Optimizer

from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.errors import ConfigError, first_few, nearest, suggest

logger = logging.getLogger(__name__)

_SEMICLS_NO_DECAY = ("bias", "bn")
_VECTORS = "vectors"
SCHEDULE = "schedule"


def parameter_groups(
    named_parameters: Sequence[tuple[str, Parameter]],
    no_decay: str | tuple[str, ...] = _SEMICLS_NO_DECAY,
    lr_multipliers: dict[str, NonNegative] | None = None,
    decay_multipliers: dict[str, NonNegative] | None = None,
    group_settings: dict[str, dict[str, Any]] | None = None,
    layer_decay: Positive | None = None,
) -> list[tuple[dict[str, Any], float, float]]:
    """Each group for the optimizer, with the factors on its learning rate and on its weight decay.

    Group 0 decays and group 1 does not. Both keep the model's order and its frozen parameters, as SemiCLS's do,
    so that its optimizer states load. Groups with other factors follow. A parameter's own attributes
    `lr_multiplier` and `decay_multiplier`, which its module may set, multiply those of the config, and its
    `group_settings` apply where the config's say nothing.

    Args:
        no_decay: a parameter whose name contains one of these is exempt; "vectors" exempts those of rank ≤ 1.
        lr_multipliers: the factor for the names that contain each key. The longest matching key counts.
        decay_multipliers: likewise for the weight decay of parameters that are not exempt.
        group_settings: likewise any keys of the optimizer, and `schedule=False` for settings that never change.
        layer_decay: a factor on the rate for each block between a parameter and the head (Bao et al., 2022).
    """
    if layer_decay and not any(hasattr(parameter, "layers_below_head") for _, parameter in named_parameters):
        raise ConfigError("needs a model of type 'pretrained' or 'timm'. Use lr_multipliers for others.", "layer_decay")
    exemptions = {no_decay} if isinstance(no_decay, str) else set(no_decay)
    names = [name for name, _ in named_parameters]
    by_name = {
        "lr_multipliers": lr_multipliers,
        "decay_multipliers": decay_multipliers,
        "group_settings": group_settings,
    }
    for key, table in by_name.items():
        for part in table or ():
            if not any(part in name for name in names):
                raise ConfigError(f"no parameter's name contains '{part}'. {suggest(part, _words_of(names))}", key)
    for part in sorted(exemptions - {_VECTORS, *_SEMICLS_NO_DECAY}):
        if not any(part in name for name in names):
            if meant := nearest(part, {_VECTORS, *_words_of(names)}):
                raise ConfigError(f"no parameter's name contains '{part}'. Did you mean '{meant}'?", "no_decay")
            logger.warning("optimizer.no_decay: no parameter's name contains '%s', so it exempts nothing.", part)

    exempt = {
        name
        for name, parameter in named_parameters
        if any(parameter.ndim <= 1 if part == _VECTORS else part in name for part in exemptions)
    }
    for part, settings in (group_settings or {}).items():
        if settings.get("weight_decay") and exempt.issuperset(name for name in names if part in name):
            raise ConfigError(
                f"no_decay exempts all of '{part}' from its weight_decay. Change either.", "group_settings"
            )

    groups: dict[str, tuple[dict[str, Any], float, float]] = {}

    def members_with(settings: dict[str, Any], rate: float, decay: float) -> list[Parameter]:
        group = {"params": [], **settings, **({} if decay else {"weight_decay": 0.0})}
        return groups.setdefault(repr((sorted(settings.items()), rate, decay)), (group, rate, decay))[0]["params"]

    members_with({}, 1.0, 1.0)
    members_with({}, 1.0, 0.0)
    for name, parameter in named_parameters:
        known_as = f"{name} {getattr(parameter, 'adapts', '')}"
        rate = _best_match(known_as, lr_multipliers, 1.0) * getattr(parameter, "lr_multiplier", 1.0)
        rate *= (layer_decay or 1) ** getattr(parameter, "layers_below_head", 0)
        decay = _best_match(known_as, decay_multipliers, 1.0) * getattr(parameter, "decay_multiplier", 1.0)
        settings = getattr(parameter, "group_settings", {}) | _best_match(known_as, group_settings, {})
        members_with(settings, float(rate), 0.0 if name in exempt else float(decay)).append(parameter)
    return list(groups.values())


def describe_groups(optimizer: Optimizer, named_parameters: Sequence[tuple[str, Parameter]]) -> Iterator[str]:
    """A line for each group that trains anything, with its rate, its decay and what else sets it apart."""
    names = {parameter: name for name, parameter in named_parameters}
    for group in optimizer.param_groups:
        if trained := [parameter for parameter in group["params"] if parameter.requires_grad]:
            own = [
                key for key in (*optimizer.defaults, SCHEDULE) if group.get(key) != optimizer.param_groups[0].get(key)
            ]
            values = {**group, "lr": group["initial_lr"]}
            settings = ", ".join(
                f"{key} {_short(values[key])}" for key in dict.fromkeys(["lr", "weight_decay", *own]) if key in values
            )
            size, examples = sum(map(Parameter.numel, trained)), first_few((names.get(one, "?") for one in trained), 3)
            yield f"{size:,} weights with {settings}: {examples}"


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _best_match(name: str, table: dict[str, Any] | None, default: Any) -> Any:
    matches = [part for part in table or () if part in name]
    return table[max(matches, key=len)] if table and matches else default


def _words_of(names: Sequence[str]) -> set[str]:
    return {word for name in names for word in name.split(".") if not word.isdigit()}
