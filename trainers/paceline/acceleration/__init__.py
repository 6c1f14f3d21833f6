"""Captured gradient steps and device tuning, behind `step`, `adam` and `device`."""
