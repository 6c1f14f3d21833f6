# A model to play-test. It never finds the hole in the wall, and `paceline playtest --explore` does.
env_settings:
  env_path: builtin:yard

behaviors:
  Yard:
    trainer_type: ppo
    recipe: efficient
    network_settings:
      hidden_units: 64
      normalize: true
    training_sensors: [Position]
    max_steps: 80000
    summary_freq: 10000
