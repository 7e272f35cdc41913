# The reward is right, and the training data mislead. How rarely must the beacon stand at the goal for policies to
# follow the goal? Phase 6 explains a policy that follows the beacon, beside one of the same seed that does not.
world: beacon
seeds: 10
grids:
  - {beacon_share: [0, 0.25, 0.5, 0.7, 1.0]}
phase6: {replicate: false}
