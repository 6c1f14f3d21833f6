# Entity and goal sensors with hybrid actions. The best return is near 10.
env_settings:
  env_path: builtin:picker

behaviors:
  Picker:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
    network_settings:
      normalize: false
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.8
        strength: 1.0
    max_steps: 100000
    time_horizon: 64
    summary_freq: 10000
