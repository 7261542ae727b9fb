# Recipes with few training steps on real datasets, for the regression check.
datasets: [ucsd-ped2, med]
seeds: [0]
rows:
  frame-index:
  scene-prior:
  annealing-vrnn:
    settings: {steps: 1000}
  sp-mlmegan:
    settings: {first_steps: 600, second_steps: 600, local_contrast: 4, second_weight: 0.6, memory_bottleneck: false,
               temperature: 0.3, intensity_weight: 0.0002, learning_rate: 0.005}
  object-flow-pca:
    settings: {flow: dis}
  sparse-combination:
    settings: {block: 24, components: 160, vectors: 120, train_frames: 600, max_steps: 200}
  lu-2013:
  # Without the prior, the AUC varies by 16 points between seeds, and so would it between machines.
  coding-length:
    settings: {prior_weight: 10}

  causal-crowd:
    settings: {steps: 150}
    per_protocol:
      paper: {emotion: annotated, noise: 0, balance: 0, hidden: 64, learning_rate: 0.006, steps: 200}
  3dcnn-svm:
    settings: {steps: 100}
  crowd-forest:
    per_protocol:
      paper: {emotion: annotated, min_samples_leaf: 1}
  emotion-lookup:
