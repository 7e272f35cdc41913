"""Tables to figures, notes and one page. Nothing here computes a result."""
