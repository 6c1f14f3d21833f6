# Gymnasium's Acrobot, with PPO. Needs the gym extra. A good return is -80.
env_settings:
  env_path: gym:Acrobot-v1
  num_areas: 16

behaviors:
  Acrobot-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 0.001
      beta: 0.001
      lambd: 0.94
      num_epoch: 4
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 0.1  # keeps values small, where the critic learns them quickly
    max_steps: 1000000
    time_horizon: 128
    summary_freq: 50000
