# Full model sizes and training schedules, for a GPU. Each method's documentation gives the source of its values.
datasets: [ucsd-ped2, ucsd-ped1, med]
optional_datasets: [avenue, shanghaitech]
seeds: [0, 1, 2]
rows:
  frame-index:
  scene-prior:
  annealing-vrnn:
    settings:
      height: 256
      crop: null
      window: 4
      patch: 1
      widths: [64, 128, 256, 512, 512]
      depth: 2
      hidden: 512
      latent: 20
      l1_weight: 10
      ms_ssim_weight: 10
      gradient_weight: 100
      learning_rate: 0.001
      schedule: constant
      batch_size: 8
      steps: 20000
  sp-mlmegan:
    settings:
      boxes: detector
      detector_height: 800
      tile: null
      contrast_floor: null
      patch: 1
      widths: [32, 64, 128, 256]
      depth: 2
      slots: 2000
      learning_rate: 0.0001
      batch_size: 128
      first_steps: 20000
      second_steps: 20000
      calibration_cubes: 16384
      train_every: 1
    per_dataset:
      ucsd-ped2: {second_weight: 0.6}
      avenue: {confidence: 0.25, min_box_area: 1600, second_weight: 0.7}
      shanghaitech: {min_box_area: 200, train_every: 16}
  object-flow-pca:
    settings: {boxes: detector, detector_height: 800, train_every: 1}
    per_dataset:
      avenue: {confidence: 0.25, min_box_area: 1600}
      shanghaitech: {min_box_area: 200, train_every: 16}
  sparse-combination:
    settings: {max_steps: null, batch_size: 64, train_frames: 7000}
    per_dataset:
      ucsd-ped1: {window: 16, min_foreground_ratio: 0.2, normalize_errors_by_location: true}
  lu-2013:
    settings: {train_frames: 7000, max_combinations: 64}
  coding-length:
    settings: {warm_up_steps: 10000}
  coding-length-prior:
    method: coding-length
    settings: {warm_up_steps: 10000, prior_weight: 10}
  coding-length-from-nothing:
    method: coding-length
    settings: {warm_up_steps: 0}
  conv-ae:
    settings: {widths: [512, 256, 128], optimizer: adagrad, learning_rate: 0.01, weight_decay: 0.0005}
    data: {clip_length: 28, image_size: [227, 227], batch_size: 32}
    trainer: {max_steps: 16000}
  future-frame-prediction:
    settings:
      <<: &full_unet {channels: 3, widths: [64, 128, 256, 512], patch_size: 1, use_residual: false, crop_size: null}
      use_batch_norm: false
      discriminator_widths: [128, 256, 512, 512]
      learning_rate: 0.0002
    data: {image_size: [256, 256], batch_size: 4}
    trainer: {max_steps: 80000}
    per_dataset:
      ucsd-ped2: {learning_rate: 0.0001}
      ucsd-ped1: {learning_rate: 0.0001}
  mnad:
    settings: {<<: *full_unet, learning_rate: 0.0002}
    data: {clip_length: 6, image_size: [256, 256], batch_size: 4}
    trainer: {max_epochs: 60}
    per_dataset:
      shanghaitech: {trainer: {max_epochs: 10}}

  causal-crowd: &crowd
    settings: &crowd_settings {timestep_count: 64, hidden: 64, graph_width: 16, steps: 2000}
    data: {val_fraction: 0.2}
    trainer:
      val_check_interval: 0.01
      callbacks:
        - {class_path: ModelCheckpoint, init_args: {monitor: val/loss}}
        - {class_path: EarlyStopping, init_args: {monitor: val/loss, patience: 3}}
    per_protocol:
      paper: {emotion: annotated, noise: 0, balance: 0, steps: 20000}
  causal-crowd-no-emotion:
    <<: *crowd
    method: causal-crowd
    protocols: held-out
    settings: {<<: *crowd_settings, emotion: none}
  3dcnn-svm:
    settings: {height: 112, timestep_count: 16, widths: [32, 64, 128, 128], steps: 5000, batch_size: 32}
  crowd-forest:
    per_protocol:
      paper: {emotion: annotated, min_samples_leaf: 1}
  emotion-lookup:
