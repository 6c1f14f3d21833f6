"""How a setting is declared. The reader, the flags, the JSON Schema and the reference all work from this."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import attrs


@dataclass(frozen=True)
class About:
    help: str = ""
    low: float | None = None
    above: float | None = None  # like `low`, but the bound itself is refused
    high: float | None = None
    required: bool = False
    follows: str | None = None  # the default in words, where it is worked out from other settings
    flag: str | None = None  # where the flag is not named after the key
    path: bool = False  # may have been written on another system

    def admits(self, number: float) -> bool:
        return (
            (self.low is None or number >= self.low)
            and (self.above is None or number > self.above)
            and (self.high is None or number <= self.high)
        )

    @property
    def range(self) -> str:
        if self.low is not None and self.high is not None:
            return f"{self.low} to {self.high}"
        bounds = {"at least": self.low, "above": self.above, "at most": self.high}
        return " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)


def setting(default: Any, help: str, **details: Any) -> Any:
    """A key of the config. A callable default is a factory; with `follows` it is given the block so far."""
    about = About(help, **details)
    if callable(default):
        default = attrs.Factory(default, takes_self=True) if about.follows else attrs.Factory(default)
    return attrs.field(default=default, metadata={"about": about})


def internal(default: Any) -> Any:
    """State that travels with the settings but is no key of the config."""
    return attrs.field(default=default, eq=False, metadata={"internal": True})


def about(field: "attrs.Attribute[Any]") -> About:
    return field.metadata.get("about") or About(required=field.default is attrs.NOTHING)


def is_key(field: "attrs.Attribute[Any]") -> bool:
    return field.init and "internal" not in field.metadata


def keys_of(block: type) -> dict[str, "attrs.Attribute[Any]"]:
    # A plug-in's annotations may be strings.
    return {field.name: field for field in attrs.fields(attrs.resolve_types(block)) if is_key(field)}


def as_plain(block: Any) -> dict[str, Any]:
    """A block as it would be written in a config."""
    return attrs.asdict(block, filter=lambda field, _: is_key(field), value_serializer=_plain_value)


def _plain_value(_block: object, _field: object, value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value
