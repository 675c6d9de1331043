"""Options that several commands share are written once, as the parameters of a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
Commands = dict[str, Callable[..., None]]


def option_group(name: str, build: Callable[..., Any]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Replaces a command's parameter `name` with the parameters of `build`, and passes it what `build` returns."""
    grouped = inspect.signature(build).parameters

    def decorate(command: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.name != name]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *grouped.values())]

        @functools.wraps(command)
        def with_group(**given: Any) -> Result:
            group = build(**{key: given.pop(key) for key in grouped if key in given})
            return command(**given, **{name: group})

        with_group.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        with_group.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_group

    return decorate
