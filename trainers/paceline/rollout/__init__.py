"""Workers that play the game and cut it into trajectories. Nothing here imports torch."""
