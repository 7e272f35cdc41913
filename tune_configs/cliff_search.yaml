# Looks for the Medium cliff: every policy starts from seed 0's weights, and only the noise varies.
seeds: 12
defaults: {tier: Medium, init_seed: 0}
grids:
  - {lambda: [0.9, 0.95, 0.97, 0.99, 1.0]}
  - {signature_shape: terminal}
phase6: {pairs: own}
