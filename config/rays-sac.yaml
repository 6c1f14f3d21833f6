# Drive to a goal seen by rays, with SAC. The best return is near 4.9.
env_settings:
  env_path: builtin:rays

behaviors:
  Rays:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 50000
      learning_rate: 0.0003
      learning_rate_schedule: constant
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 10.0
      init_entcoef: 0.05
    network_settings:
      normalize: false
      hidden_units: 256
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 60000
    time_horizon: 64
    summary_freq: 6000
