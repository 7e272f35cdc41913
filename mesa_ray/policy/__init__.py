"""Stacked networks, the CPU kernels that run them, and policy files."""
