"""What policies do, to look at: their paths and their action fields, as figures and in the page's explorers."""
