# Every stage in a minute or two, to check an installation. Its policies are barely trained, so they show nothing.
seeds: 3
defaults: {updates: 4}
grids:
  - {tier: Small, lambda: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}
  - {tier: Small, signature_shape: [terminal, integrated, threshold]}
  - {tier: Small, curriculum: [sig_then_reward, reward_then_sig, reward_then_terminal_sig]}
  - {tier: Small, reward: clean}
phase6: {controls: basic, fresh_episodes: 32}
zoo: true
