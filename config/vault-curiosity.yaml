# A rare reward, found by curiosity. The best return is 1.
env_settings:
  env_path: builtin:vault

behaviors:
  Vault:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.001
      beta: 0.01
      learning_rate_schedule: constant
    network_settings:
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.95
        strength: 1.0
      curiosity:
        gamma: 0.9
        strength: 0.1
        learning_rate: 0.0003
        network_settings:
          hidden_units: 64
          num_layers: 1
    max_steps: 60000
    time_horizon: 32
    summary_freq: 6000
