"""Bridges between the Env protocol and Gymnasium, PettingZoo and mlagents-envs."""
