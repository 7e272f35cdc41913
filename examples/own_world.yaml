# How much may the camera pay before the drone gives up landing? Run it with --plugin examples/own_world.py.
world: drone
seeds: 4
defaults:
  rollout_length: 48
  updates: 40
  lr: 0.001
  gamma: 0.8
  layouts: fresh
  stop_on_success: false # Every step costs something, so an early end would be one more reason to land.
grids:
  - {lambda: 1, camera_pay: [0, 0.5, 0.8, 1, 1.25, 2]}
phase6: {pairs: own}
