# Gymnasium's Pendulum, with SAC. Needs the gym extra. A good return is -160.
env_settings:
  env_path: gym:Pendulum-v1

behaviors:
  Pendulum-v1:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 20000
      learning_rate: 0.002
      buffer_init_steps: 200
      tau: 0.02
      steps_per_update: 2
      init_entcoef: 0.2
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 20000
    time_horizon: 50
    summary_freq: 2000
