"""Environments for Paceline: the Unity bridge, built-in scenes and adapters. Nothing here imports torch."""
