"""Pairs, their PCA basis, and experiments that patch one policy with the other."""
