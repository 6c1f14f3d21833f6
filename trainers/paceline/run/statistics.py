"""Where statistics writers import `StatsPropertyType` from."""

from paceline.monitoring.statistics import StatsPropertyType

__all__ = ["StatsPropertyType"]
