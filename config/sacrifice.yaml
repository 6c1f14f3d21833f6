# One of a team must leave before the reward comes, with MA-POCA. The best group return is 1.
env_settings:
  env_path: builtin:sacrifice

behaviors:
  Sacrifice:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.0003
      beta: 0.01
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
    network_settings:
      normalize: false
      hidden_units: 128
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 60000
    time_horizon: 64
    summary_freq: 6000
