"""The shell of the report: the page, the notes and the house style. It knows no experiment."""
