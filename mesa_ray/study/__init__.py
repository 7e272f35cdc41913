"""Study files, what a folder is missing, and the stages in order."""
