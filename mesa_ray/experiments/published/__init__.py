"""The original study: its 17 predictions, its Axis T and Axis U, and the figures that it reported."""
