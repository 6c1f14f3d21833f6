# Keep a ball on a tilting plate, with SAC. The best return is 100.
env_settings:
  env_path: builtin:ball

behaviors:
  Ball:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 200000
      learning_rate: 0.0003
      learning_rate_schedule: constant
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 10.0
      init_entcoef: 0.5
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
    max_steps: 100000
    time_horizon: 1000
    summary_freq: 10000
