"""What carries a collapse, chosen on one set of fresh episodes and tested on another."""
