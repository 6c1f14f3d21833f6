# Gymnasium's CartPole, with PPO. Needs the gym extra. The best return is 500.
env_settings:
  env_path: gym:CartPole-v1
  num_areas: 8

behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.001
      beta: 0.001
      lambd: 0.8
      num_epoch: 10
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 100000
    time_horizon: 32
    summary_freq: 10000
