# Reach the green cell from pixels. The best return is near 0.97.
env_settings:
  env_path: builtin:camera

behaviors:
  Camera:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 256
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
    network_settings:
      normalize: false
      hidden_units: 128
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
        strength: 1.0
    max_steps: 60000
    time_horizon: 5
    summary_freq: 6000
