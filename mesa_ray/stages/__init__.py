"""Units of work, from files to files. Commands, Tune trials, actors and Ray Data all call these."""
