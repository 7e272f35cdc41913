# The Medium grid and its control. Run it into the folder of a Small run to get both tiers in one report.
seeds: 10
grids:
  - {tier: Medium, lambda: [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97, 0.99, 1.0]}
  - {tier: Medium, signature_shape: [terminal, integrated]}
  - {tier: Medium, reward: clean}
