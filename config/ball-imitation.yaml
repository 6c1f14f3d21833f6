# Ball with cloning, GAIL and curiosity together. Run it from the repository's root.
env_settings:
  env_path: builtin:ball

behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 12000
      learning_rate: 0.0003
      beta: 0.001
      epsilon: 0.2
      lambd: 0.99
      num_epoch: 3
      learning_rate_schedule: linear
    network_settings:
      normalize: true
      hidden_units: 128
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
      gail:
        demo_path: config/demos/Ball.demo
        strength: 0.01
      curiosity:
        gamma: 0.9  # at 0.99 its value estimate can run away once the ball stays up, and teach the agent to drop it
        strength: 0.02
    behavioral_cloning:
      demo_path: config/demos/Ball.demo
      strength: 0.5
      steps: 150000
    max_steps: 200000
    time_horizon: 1000
    checkpoint_interval: 20000
    summary_freq: 20000
