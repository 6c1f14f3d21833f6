# Self-play in a turn-based game. `paceline exploit` shows how far the model is from never losing.
env_settings:
  env_path: builtin:tictactoe

behaviors:
  TicTacToe:
    trainer_type: ppo
    recipe: [efficient, self_play, tactics]
    network_settings:
      choice_cutoff: 0.5  # nothing is hidden, so it need not bluff
    max_steps: 300000
    summary_freq: 20000
