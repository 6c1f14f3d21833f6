"""Which settings learn best? `paceline tune`."""
