"""Argument forms that several transforms share with torchvision."""

from enum import Enum

from ssl_toolbox.core.config.bounds import NonNegative, PositiveInt
from ssl_toolbox.core.errors import ConfigError, suggest

Size = PositiveInt | tuple[PositiveInt] | tuple[PositiveInt, PositiveInt]
Range = tuple[float, float]
Spread = NonNegative | Range
Fill = int | float | tuple[int | float, ...]
Interpolation = str | int | Enum

_INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "nearest-exact")  # in PIL's order


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def ordered(bounds: Range, key: str) -> Range:
    if bounds[0] > bounds[1]:
        raise ConfigError(f"got {bounds}, but it should be (lowest, highest).", key)
    return bounds


def range_around(centre: float, spread: Spread, key: str) -> Range:
    """`centre` ± `spread`, unless `spread` is a range already."""
    return (centre - spread, centre + spread) if isinstance(spread, int | float) else ordered(spread, key)


def interpolation_name(mode: Interpolation) -> str:
    """The name of a mode given as text, as torchvision's `InterpolationMode` or as PIL's constant."""
    value = mode.value if isinstance(mode, Enum) else mode
    if isinstance(value, int) and 0 <= value <= 5:
        return _INTERPOLATIONS[value]
    name = str(value).lower().replace("_", "-")
    if name not in _INTERPOLATIONS:
        raise ConfigError(f"no interpolation is called '{value}'. {suggest(name, _INTERPOLATIONS)}", "interpolation")
    return name
