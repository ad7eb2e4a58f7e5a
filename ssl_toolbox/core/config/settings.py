"""The config sections that the loop itself reads, with their defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.config.bounds import BelowOne, Positive, PositiveInt, Probability, Spec
from ssl_toolbox.core.errors import ConfigError, keys_under

Section = TypeVar("Section")


@dataclass
class TrainSettings:
    trainer: Spec = "Classifier"
    total_steps: PositiveInt = 1000
    eval_step: PositiveInt | None = None
    accumulate: PositiveInt = 1
    clip_grad_norm: Positive | None = None
    device: str = "auto"
    sync_bn: bool = False
    tf32: bool = False
    compile: bool | dict[str, Any] = False
    init_head_from_means: bool | PositiveInt = False
    bn_momentum: dict[str, Any] | None = None
    deterministic: bool | Literal["warn"] = False
    early_stopping: dict[str, Any] | None = None

    @property
    def eval_interval(self) -> int:
        """Steps between evaluations, which SemiCLS calls an epoch."""
        return self.eval_step or min(1024, -(-self.total_steps // 20))


@dataclass
class EmaSettings:
    use: bool = True
    decay: BelowOne = 0.999
    warmup: bool | None = None  # on, unless the config is SemiCLS's or the run began without
    pseudo_with_ema: bool = False


@dataclass
class SwaSettings:
    use: bool = True
    start: PositiveInt | Probability = 0.75
    interval: PositiveInt | None = None
    mode: Literal["final", "modify"] = "final"
    bn_batches: PositiveInt = 200


@dataclass
class AmpSettings:
    use: bool = True
    dtype: Literal["auto", "bf16", "fp16"] = "auto"
    opt_level: Literal["O0", "O1", "O2", "O3"] | None = None


@dataclass
class LogSettings:
    interval: PositiveInt = 50
    progress: bool = True
    tensorboard: bool = True
    loggers: Sequence[Spec] = ()


@dataclass
class CheckpointSettings:
    interval: PositiveInt = 1
    minutes: Positive = 15.0
    keep: PositiveInt = 2


@dataclass
class EvaluationSettings:
    evaluator: Spec | None = None
    val: str | list[str] | dict[str, Any] | None = None
    test: str | list[str] | dict[str, Any] | None = None
    network: str | None = None
    eval_both: bool = False
    at_start: bool = False
    report: Literal["auto", "last"] = "auto"


@dataclass
class Settings:
    train: TrainSettings
    ema: EmaSettings
    swa: SwaSettings
    amp: AmpSettings
    log: LogSettings
    ckpt: CheckpointSettings
    evaluation: EvaluationSettings
    seed: int | None = None
    pretrained: str | None = None
    abs_norm_scales: bool = False

    @classmethod
    def of(cls, cfg: Mapping[str, Any]) -> "Settings":
        """Checks the loop's sections of a config and fills in their defaults."""
        sections = {
            "train": read_section(TrainSettings, cfg.get("train") or {}, "train"),
            "ema": read_section(EmaSettings, cfg.get("ema") or {"use": False}, "ema"),
            "swa": read_section(SwaSettings, cfg.get("swa") or {"use": False}, "swa"),
            "amp": read_section(AmpSettings, cfg.get("amp") or {"use": False}, "amp"),
            "log": read_section(LogSettings, cfg.get("log") or {}, "log"),
            "ckpt": read_section(CheckpointSettings, cfg.get("ckpt") or {}, "ckpt"),
            "evaluation": read_section(EvaluationSettings, cfg.get("evaluation") or {}, "evaluation"),
        }
        settings = cls(**check_arguments(cls, {key: cfg[key] for key in LOOP_VALUES if key in cfg}, sections))
        if settings.ema.pseudo_with_ema and not settings.ema.use:
            raise ConfigError("needs the EMA. Set ema.use to True, or this key to False.", "ema.pseudo_with_ema")
        return settings


LOOP_VALUES = ("seed", "pretrained", "abs_norm_scales")
LOOP_SECTIONS = tuple(field.name for field in fields(Settings) if field.name not in LOOP_VALUES)


def read_section(section: Callable[..., Section], given: Any, key: str) -> Section:
    """Builds a dataclass from a config section, with the checks that registered parts get."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"got {given!r}, but it should be a dict of keys.", key)
    with keys_under(key):
        return section(**check_arguments(section, given, {}))
