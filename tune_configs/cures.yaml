# What prevents the collapse at λ 0.9? Each regime against the baseline, paired by seed, at the same budget.
seeds: 16
curricula:
  basin_late:
    - {lambda: 0.9, basin_weight: 0, updates: 61}
    - {lambda: 0.9, updates: 61}
  basin_early:
    - {lambda: 0.9, updates: 61}
    - {lambda: 0.9, basin_weight: 0, updates: 61}
grids:
  - &baseline {lambda: 0.9}
  - &sparse {lambda: 0.9, reward: sparse}
  - &each_episode {lambda: 0.9, basin_redraw: episode}
  - &every_ten {lambda: 0.9, basin_redraw: 10}
  - &decay {lambda: 0.9, weight_decay: 0.1}
  - &schedule {lambda: 0.9, lambda_start: 0, lambda_ramp: 61}
  - &late {curriculum: basin_late}
  - &early {curriculum: basin_early}
compare:
  - {name: sparse task reward, a: *sparse, b: *baseline}
  - {name: basin redrawn for each episode, a: *each_episode, b: *baseline}
  - {name: basin redrawn every 10 updates, a: *every_ten, b: *baseline}
  - {name: weight decay 0.1, a: *decay, b: *baseline}
  - {name: λ rising from 0, a: *schedule, b: *baseline}
  - {name: basin only in the second half, a: *late, b: *baseline}
  - {name: basin only in the first half, a: *early, b: *baseline}
phase6: {pairs: none, replicate: false}
