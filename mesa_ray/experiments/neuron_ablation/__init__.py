"""Which neurons does the patch lean on? Each is ablated in turn, beside controls."""
