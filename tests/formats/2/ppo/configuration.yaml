default_settings: null
behaviors:
  Duel:
    trainer_type: ppo
    recipe: efficient
    hyperparameters:
      batch_size: 16
      buffer_size: 128
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
      clip_value_loss: false
      updates_per_buffer: 8
      sample_reuse: 3
      target_kl: 0.01
      max_gradient_norm: 0.5
      normalize_values: true
      spread_image_epochs: true
      image_entropy_floor: 0.5
      shared_critic: false
      critic_layer_norm: true
      normalize_critic_inputs: true
    network_settings:
      normalize: true
      hidden_units: 6
      num_layers: 2
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 4
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
      gail:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 2
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
        demo_path: duel.demo
        learning_rate: 0.0003
        encoding_size: null
        use_actions: false
        use_vail: false
      rnd:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 2
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
        learning_rate: 0.0001
        encoding_size: null
    max_steps: 800
    time_horizon: 8
    summary_freq: 100000
    checkpoint_interval: 500000
    keep_checkpoints: 1
    even_checkpoints: false
    init_path: null
    moved: null
    threaded: true
    self_play:
      save_steps: 200
      team_change: 400
      swap_steps: 100
      window: 2
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
    behavioral_cloning:
      demo_path: duel.demo
      steps: 0
      strength: 1.0
      samples_per_update: 0
      num_epoch: null
      batch_size: null
    evaluation: null
env_settings:
  env_path: builtin:duel
  env_args: null
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
  bind: null
  attach: 0
  ray: null
  float_image_order: auto
  unity_package: null
  in_process: false
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters:
  size:
    curriculum:
    - name: a
      value:
        sampler_type: constant
        sampler_parameters:
          seed: 1
          value: 1.0
      completion_criteria:
        behavior: Duel
        measure: progress
        statistic: null
        min_lesson_length: 0
        signal_smoothing: true
        threshold: 0.3
        require_reset: false
    - name: b
      value:
        sampler_type: constant
        sampler_parameters:
          seed: 2
          value: 2.0
      completion_criteria: null
checkpoint_settings:
  run_id: ppo
  results_dir: results
  resume: true
  resume_from: null
  lesson: null
  force: false
  initialize_from: null
  inference: false
  load_model: false
  train_model: false
torch_settings:
  device: null
  reduced_precision: true
  capture: true
  threads: null
debug: false
