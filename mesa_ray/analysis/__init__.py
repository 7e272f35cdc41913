"""Tables to tables: intervals, the breach, Axis T and U, controls and verdicts."""
