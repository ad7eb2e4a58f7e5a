"""Annotations that carry a range. A registry checks config values against them before it builds anything."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]

Spec = str | dict[str, Any] | Callable[..., Any]
"""A part as a config gives it: a registered name, `dict(type=name, **arguments)`, or the built object."""
