"""The `tuning` block: what `paceline tune` searches."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from typing import Any

from attrs import define

from paceline.settings.fields import setting


@define(kw_only=True)
class RangeSettings:
    low: float | None = setting(None, "The least value.")
    high: float | None = setting(None, "The greatest value.")
    log: bool = setting(False, "Search by factors, as suits a learning rate.")
    choices: list[Any] | None = setting(None, "The values to try, in place of `low` and `high`.")


@define(kw_only=True)
class TuningSettings:
    search: dict[str, RangeSettings] = setting(dict, "For each dotted key, a range or a plain list of choices.")
    keep: list[str] | None = setting(None, "Keys of the built-in search that stay as the config has them.")
    built_in: bool = setting(True, "Also search the algorithm's usual keys. `false` searches only those in `search`.")
