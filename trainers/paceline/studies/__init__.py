"""Which is better? Studies of games, runs and models."""
