"""How do workers run on a Ray cluster?"""

RAY_DIED = "Ray has stopped on this machine. Start it again with `ray start`, then use --resume."
