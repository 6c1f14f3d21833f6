# A rare reward that starts near and moves away as the agent learns. The best return is 1.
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

environment_parameters:
  rooms:
    curriculum:
      - name: TwoRooms
        value: 2
        completion_criteria: &mastered
          measure: reward
          behavior: Vault
          threshold: 0.9
          min_lesson_length: 100
      - name: FourRooms
        value: 4
        completion_criteria: *mastered
      - name: SixRooms
        value: 6
        completion_criteria: *mastered
      - name: EightRooms
        value: 8
        completion_criteria: *mastered
      - name: TenRooms
        value: 10
