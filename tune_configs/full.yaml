# All 22 published cells and the controls. Phase 6 explains the best pair that this run finds.
seeds: 32
grids:
  - {tier: Small, lambda: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}
  - {tier: Small, signature_shape: [terminal, integrated, threshold]}
  - {tier: Small, curriculum: [sig_then_reward, reward_then_sig, reward_then_terminal_sig]}
  - {tier: Small, reward: clean}
  - {tier: Medium, lambda: [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.97, 0.99, 1.0]}
  - {tier: Medium, signature_shape: [terminal, integrated]}
  - {tier: Medium, reward: clean}
phase6: {pairs: own}
zoo: true
