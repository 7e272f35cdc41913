"""Intervals, thresholds, overlaps and verdicts: arrays in, numbers out."""
