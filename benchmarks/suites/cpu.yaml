# Recipes that are small enough for a CPU and keep every component of each method.
# A setting that is not listed has its constructor's default.
datasets: [ucsd-ped2, ucsd-ped1, med]
optional_datasets: [avenue, shanghaitech]
seeds: [0, 1, 2]
rows:
  frame-index:
  scene-prior:
  annealing-vrnn:
    per_dataset:
      ucsd-ped2: {steps: 1000}
      ucsd-ped1: &vrnn_ped1 {height: 160, frame_stride: 2, steps: 700}
      avenue: {height: 180}
      shanghaitech: {height: 180}
  # Not in the paper: errors are corrected for Ped1's perspective. It uses the weights of the row above.
  annealing-vrnn-perspective:
    method: annealing-vrnn
    exclude_datasets: [ucsd-ped2, avenue, shanghaitech]
    settings: {<<: *vrnn_ped1, perspective_ratio: 2.5}
  sp-mlmegan:
    per_dataset:
      ucsd-ped2: &sp_mlmegan_ped2 {boxes: detector, flow: dis-medium, local_contrast: 4, second_weight: 0.6}
      ucsd-ped1: &ped1
        <<: &no_bottleneck {memory_bottleneck: false, temperature: 0.3, intensity_weight: 0.0002, learning_rate: 0.005,
                            first_steps: 1500, second_steps: 1000}
        min_box_area: 50
        motion_threshold: 12
        contrast_floor: null
      avenue: &sp_mlmegan_avenue {boxes: motion, min_box_area: 1600, tile: 64, train_every: 8, second_weight: 0.7}
      shanghaitech: &shanghaitech_boxes {boxes: motion, min_box_area: 200, train_every: 128}
  sp-mlmegan-flow-score:
    method: sp-mlmegan
    exclude_datasets: [ucsd-ped1]
    settings: {flow_weight: 0.5}
    per_dataset:
      ucsd-ped2: *sp_mlmegan_ped2
      avenue: *sp_mlmegan_avenue
      shanghaitech: *shanghaitech_boxes
  sp-mlmegan-motion-boxes:
    method: sp-mlmegan
    exclude_datasets: [ucsd-ped1, avenue, shanghaitech]
    per_dataset:
      ucsd-ped2: {<<: *no_bottleneck, local_contrast: 4, second_weight: 0.6}
  sp-mlmegan-by-row:
    method: sp-mlmegan
    exclude_datasets: [ucsd-ped2, avenue, shanghaitech]
    settings: {normalize_errors_by_row: true}
    per_dataset:
      ucsd-ped1: *ped1
  object-flow-pca:
    per_dataset:
      ucsd-ped2: {boxes: detector}
      ucsd-ped1: {min_box_area: 50, motion_threshold: 12}
      avenue: {min_box_area: 1600, train_every: 8}
      shanghaitech: *shanghaitech_boxes
  sparse-combination:
    per_dataset:
      ucsd-ped1: {window: 16, min_foreground_ratio: 0.2, normalize_errors_by_location: true}
  lu-2013:
  lu-2013-magnitudes:
    method: lu-2013
    settings: {keep_magnitudes: true, normalize_errors_by_location: true, early_exit_bound: null, smoothing: 0.06, smoothing_frames: 3}
  coding-length:
  coding-length-prior:
    method: coding-length
    settings: {prior_weight: 10}
  coding-length-from-nothing:
    method: coding-length
    settings: {warm_up_steps: 0}
  conv-ae:
  future-frame-prediction:
    per_dataset: &color_frames
      avenue: {channels: 3, data: {image_size: [120, 214]}}
      shanghaitech: {channels: 3, data: {image_size: [120, 214]}}
  mnad:
    per_dataset: *color_frames

  causal-crowd: &crowd
    data: {val_fraction: 0.2}
    trainer:
      val_check_interval: 0.1
      callbacks:
        - {class_path: ModelCheckpoint, init_args: {monitor: val/loss}}
        - {class_path: EarlyStopping, init_args: {monitor: val/loss, patience: 4}}
    per_protocol:
      paper: &paper_protocol
        {emotion: annotated, noise: 0, balance: 0, hidden: 64, learning_rate: 0.006, trainer.val_check_interval: 0.2}
  causal-crowd-no-emotion:
    <<: *crowd
    method: causal-crowd
    settings: {emotion: none}
    per_protocol:
      paper: {<<: *paper_protocol, emotion: none}
  causal-crowd-extended:
    <<: *crowd
    method: causal-crowd
    settings: {families: [physical, social, culture, extra], window_seconds: 4.2, timestep_count: 10}
  3dcnn-svm:
  crowd-forest:
    per_protocol:
      paper: {emotion: annotated, min_samples_leaf: 1}
  emotion-lookup:
