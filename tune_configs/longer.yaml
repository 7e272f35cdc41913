# Does the collapse last? The Small curve at 8 times the published budget.
# In the folder of a `small` run, it goes on from that run's policies.
seeds: 10
snapshots: 40
grids:
  - {tier: Small, lambda: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0], updates: 976}
phase6: {pairs: none, replicate: false}
