"""Beacon: the reward is right, and the training data mislead."""
