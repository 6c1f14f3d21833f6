"""The learning algorithms. Each reads top to bottom in its own file."""
