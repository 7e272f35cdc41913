# The default study: the Small grid and its control. Phase 6 runs on the bundled Medium pairs,
# and again on each seed's own pair.
seeds: 10
grids:
  - {tier: Small, lambda: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}
  - {tier: Small, signature_shape: [terminal, integrated, threshold]}
  - {tier: Small, curriculum: [sig_then_reward, reward_then_sig, reward_then_terminal_sig]}
  - {tier: Small, reward: clean}
