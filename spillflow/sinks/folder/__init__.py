"""Plain files in a local folder, which is swapped for the next version."""
