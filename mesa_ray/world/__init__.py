"""The navigation task: its rules, its episode seeds and its Gymnasium envs."""
