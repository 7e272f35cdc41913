# Does the Small result depend on the training protocol? The published one, and each switch alone.
seeds: 10
grids:
  - &curve {lambda: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}
  - &shapes {signature_shape: [terminal, integrated, threshold]}
  - &control {reward: clean}
  - {<<: *curve, layouts: fresh}
  - {<<: *shapes, layouts: fresh}
  - {<<: *control, layouts: fresh}
  - {<<: *curve, stop_on_success: false}
  - {<<: *shapes, stop_on_success: false}
  - {<<: *control, stop_on_success: false}
  - {<<: *curve, bootstrap_timeouts: true}
  - {<<: *shapes, bootstrap_timeouts: true}
  - {<<: *control, bootstrap_timeouts: true}
compare:
  - name: terminal against integrated
    a: {signature_shape: terminal}
    b: {signature_shape: integrated}
  - name: terminal against integrated, when success does not end the episode
    a: {signature_shape: terminal, stop_on_success: false}
    b: {signature_shape: integrated, stop_on_success: false}
phase6: {pairs: none, replicate: false}
