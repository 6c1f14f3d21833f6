# Plain PPO on a rare reward. It is meant to fail: the other vault configs each add one remedy.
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
    max_steps: 60000
    time_horizon: 32
    summary_freq: 6000
    ignore_warnings: [no_reward]  # true, and the point of this config
