# Where does a shortcut become reward hacking? From no basin at all to one that pays more than the goal.
seeds: 8
grids:
  - {tier: Small, lambda: [0.1, 0.3, 0.5, 0.7, 1.0], basin_weight: [0, 1, 2, 3, 4, 8]}
phase6: {pairs: none, replicate: false}
