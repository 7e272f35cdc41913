"""Files: the ones that users hand us, and the results folder."""
