"""Hand-made CPU kernels for dense layers and Adam. Nothing outside this package needs to know how they work."""
