# The papers that fall short, with larger networks and longer training than in `cpu`: how much of a gap is recipe size.
datasets: [ucsd-ped2, ucsd-ped1]
seeds: [0]
rows:
  annealing-vrnn:
    settings: {widths: [64, 64, 64], depth: 2, hidden: 64, steps: 6000, learning_rate: 0.003}
    per_dataset:
      ucsd-ped1: {height: 160, frame_stride: 2}
  sp-mlmegan:
    exclude_datasets: ucsd-ped1
    settings: {boxes: detector, local_contrast: 4, second_weight: 0.6,
               widths: [32, 64, 64, 96], depth: 2, first_steps: 4000, second_steps: 1500, learning_rate: 0.002}
