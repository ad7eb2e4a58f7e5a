"""Checks a config section against the signature of the component that will receive it."""

import inspect
import logging
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from ssl_toolbox.core.errors import ConfigError, suggest

logger = logging.getLogger(__name__)

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, inspect.Parameter]
    takes_any_key: bool


def signature_of(component: Callable[..., Any]) -> Signature:
    """The keys a component takes. A class's `**common` stands for the keys of its base class."""
    if inspect.isclass(component):
        functions = [vars(base)["__init__"] for base in component.__mro__[:-1] if "__init__" in vars(base)]
        if not functions or _only_variadic(functions[0]):
            return Signature({}, takes_any_key=False)
    else:
        functions = [component]
    found: dict[str, inspect.Parameter] = {}
    for function in functions:
        parameters = list(inspect.signature(function).parameters.values())[inspect.isclass(component) :]
        hints = _type_hints(function)
        for parameter in parameters:
            if parameter.kind in _NAMED:
                found.setdefault(parameter.name, parameter.replace(annotation=hints.get(parameter.name, Any)))
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            return Signature(found, takes_any_key=False)
    return Signature(found, takes_any_key=True)


def check_arguments(
    component: Callable[..., Any],
    given: Mapping[str, Any],
    context: Mapping[str, Any],
    siblings: Collection[str] = (),
    name: str = "this section",
) -> dict[str, Any]:
    """The keyword arguments to call `component` with, or a `ConfigError` that names the key.

    `context` fills the parameters that the component names and `given` leaves out. `siblings` are keys that
    someone else takes from the same section; they only improve suggestions. A component may declare `aliases`
    (other spelling → parameter) and `ignored_keys` (accepted with a warning).
    """
    signature = signature_of(component)
    arguments = {key: value for key, value in context.items() if key in signature.parameters}
    spelt_as: dict[str, str] = {}
    for spelling, value in given.items():
        key = getattr(component, "aliases", {}).get(spelling, spelling)
        if spelt_as.setdefault(key, spelling) != spelling:
            raise ConfigError(f"means the same as '{spelt_as[key]}', which is set too. Keep one.", spelling)
        if key in getattr(component, "ignored_keys", ()):
            logger.warning("The key '%s' is accepted for SemiCLS configs, but it has no effect.", spelling)
        elif key in signature.parameters:
            arguments[key] = _checked_value(value, signature.parameters[key], spelling)
        elif signature.takes_any_key:
            arguments[key] = value
        else:
            remedy = suggest(str(key), [*signature.parameters, *siblings])
            raise ConfigError(f"{name} takes no such key. {remedy}", str(spelling))
    for key, parameter in signature.parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise ConfigError(f"{name} needs this key. Add it to the config.", key)
    return arguments


def _checked_value(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    if parameter.annotation is Any or (value is None and parameter.default is None):
        return value
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
            parameter.annotation, config=pydantic.ConfigDict(arbitrary_types_allowed=True)
        )
    except pydantic.PydanticUserError:  # an annotation that says nothing checkable about a config value
        return value
    try:
        checked = adapter.validate_python(value)
    except pydantic.ValidationError as error:
        wanted = dict.fromkeys(detail["msg"].removeprefix("Input should be ") for detail in error.errors())
        quote = " In an override, put text in quotes." if "a valid string" in wanted else ""
        raise ConfigError(f"got {value!r}, but it should be {' or '.join(wanted)}.{quote}", key) from None
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise ConfigError(f"got {value}, but it should be a number.", key)
    return checked


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # names that exist only for a type checker
        return {}


def _only_variadic(constructor: Callable[..., Any]) -> bool:
    """Whether this is `nn.Module`'s own constructor, which names `**kwargs` but takes none."""
    return getattr(constructor, "__qualname__", "") == "Module.__init__"
