"""PPO on stacked policies: settings, objectives, the update and checkpoints."""
