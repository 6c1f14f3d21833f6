# Gymnasium's CartPole, with PPO. Needs the gym extra. The best return is 500.
env_settings:
  env_path: gym:CartPole-v1
  num_areas: 8

behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 0.001
      beta: 0.001
      lambd: 0.95
      num_epoch: 10
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.98
        strength: 0.1  # keeps values near 1, where the critic learns them quickly
    max_steps: 100000
    time_horizon: 32
    summary_freq: 10000
