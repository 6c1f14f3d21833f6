"""A reinforcement-learning trainer for Unity games."""

__version__ = "0.1.0"
