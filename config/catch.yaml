# Catch a falling ball, from pixels. The best return is 1.
env_settings:
  env_path: builtin:catch

behaviors:
  Catch:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 1024
    network_settings:
      hidden_units: 128
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 150000
    time_horizon: 16
    summary_freq: 10000
