# Every method on the synthetic datasets, which are generated locally.
datasets: [synthetic, synthetic-crowd]
seeds: [0]
rows:
  frame-index:
  scene-prior:
  annealing-vrnn:
    settings: {height: 128, steps: 600}
  sp-mlmegan:
    settings: {first_steps: 100, second_steps: 100, calibration_cubes: 512}
  object-flow-pca:
    settings: {flow: dis}
  sparse-combination:
    settings: {block: 24, components: 120, vectors: 45, train_frames: 400, max_steps: 200}
  lu-2013:
    settings: {train_frames: 300}
  coding-length:
    settings: {warm_up_steps: 1000}
  conv-ae:
    settings: {frame_count: 4, widths: [8, 8, 8], learning_rate: 0.003}
    data: {clip_length: 4, image_size: [63, 95], batch_size: 4}
    trainer: {max_steps: 150}
  future-frame-prediction: &small_predictor
    settings: {widths: [16, 16], crop_size: 24, crops_per_clip: 2}
    data: {image_size: [48, 72]}
    trainer: {max_steps: 150}
  mnad: *small_predictor

  causal-crowd:
    settings: {steps: 80, learning_rate: 0.004}
    per_protocol:
      paper: {emotion: annotated}
  3dcnn-svm:
    protocols: held-out
    settings: {height: 32, steps: 40}
  crowd-forest:
    protocols: held-out
    settings: {trees: 30}
  emotion-lookup:
