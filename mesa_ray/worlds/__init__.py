"""The worlds that policies act in. `world.py` has what a world must offer, and each world has a package of its own."""
