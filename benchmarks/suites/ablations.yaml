# The papers' ablations, as variants of the `cpu` recipes. Rows that differ only in scoring settings are trained once.
datasets: [ucsd-ped2, med]
seeds: [0]
rows:
  scene-prior:
  scene-prior-speed-alone: {method: scene-prior, settings: {cues: [speed]}}
  scene-prior-no-speed: {method: scene-prior, settings: {cues: [direction, place, rigidity, shape, change]}}
  scene-prior-no-tracks: {method: scene-prior, settings: {cues: [speed], velocity_time_constant: 0}}

  annealing-vrnn:
    settings: &vrnn {steps: 1000}
  annealing-vrnn-loss-score:
    method: annealing-vrnn
    settings: {<<: *vrnn, score: loss}
  conv-vrnn:
    method: annealing-vrnn
    settings: {<<: *vrnn, annealing: false}
  conv-vrnn-loss-score:
    method: annealing-vrnn
    settings: {<<: *vrnn, annealing: false, score: loss}
  # The paper's architecture and loss. In the `mean-reconstruction` rows only the KL is a sum, as in Conv-VRNN's code.
  annealing-vrnn-literal:
    method: annealing-vrnn
    settings: &literal_vrnn {architecture: literal, elbo_weight: 1, reconstruction_reduction: sum, kl_reduction: sum, gradient_weight: 100,
                             height: 128, crop: 32, widths: [32, 48], latent: 20, learning_rate: 0.003, steps: 500}
  conv-vrnn-literal: {method: annealing-vrnn, settings: {<<: *literal_vrnn, annealing: false}}
  annealing-vrnn-literal-mean-reconstruction: {method: annealing-vrnn, settings: {<<: *literal_vrnn, reconstruction_reduction: mean}}
  conv-vrnn-literal-mean-reconstruction: {method: annealing-vrnn, settings: {<<: *literal_vrnn, reconstruction_reduction: mean, annealing: false}}

  sp-mlmegan:
    settings: &sp_mlmegan {boxes: detector, flow: dis-medium, local_contrast: 4, second_weight: 0.6}
  sp-mlmegan-no-memory: {method: sp-mlmegan, settings: {<<: *sp_mlmegan, memory_levels: []}}
  sp-mlmegan-no-flow: {method: sp-mlmegan, settings: {<<: *sp_mlmegan, fuse_flow: false}}
  # The weight of the second stage's error in the score. With 0, the first stage scores alone.
  sp-mlmegan-wp-0.0: {method: sp-mlmegan, settings: {<<: *sp_mlmegan, second_weight: 0}}
  sp-mlmegan-wp-1.0: {method: sp-mlmegan, settings: {<<: *sp_mlmegan, second_weight: 1}}

  sparse-combination:
  sparse-combination-appearance: {method: sparse-combination, settings: {streams: appearance, vectors: 100}}
  sparse-combination-motion: {method: sparse-combination, settings: {streams: motion, vectors: 200}}
  # Small bases give several combinations, which the usage weights need
  sparse-combination-small-bases: {method: sparse-combination, settings: {vectors: 20}}
  sparse-combination-small-bases-no-weights: {method: sparse-combination, settings: {vectors: 20, weights: none}}
  sparse-combination-small-bases-fixed-weights: {method: sparse-combination, settings: {vectors: 20, weights: fixed}}
  lu-2013:

  coding-length:
  # Not in the paper: equal rarity for all atoms as a control, and no dictionary learning
  coding-length-flat: {method: coding-length, settings: {rarity: flat}}
  coding-length-fixed-atoms: {method: coding-length, settings: {prior_weight: 1000000}}

  causal-crowd: &crowd
    protocols: paper
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    settings: &crowd_settings {emotion: annotated, noise: 0, balance: 0, hidden: 64, learning_rate: 0.006}
    data: {val_fraction: 0.2}
    trainer:
      val_check_interval: 0.2
      callbacks:
        - {class_path: ModelCheckpoint, init_args: {monitor: val/loss}}
        - {class_path: EarlyStopping, init_args: {monitor: val/loss, patience: 4}}
  causal-crowd-no-feature-graph: {<<: *crowd, method: causal-crowd, settings: {<<: *crowd_settings, feature_graph: false}}
  causal-crowd-no-time-graph: {<<: *crowd, method: causal-crowd, settings: {<<: *crowd_settings, time_graph: false}}
