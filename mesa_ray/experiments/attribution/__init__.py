"""Axis T and Axis U on many fresh episodes, by attribution."""
