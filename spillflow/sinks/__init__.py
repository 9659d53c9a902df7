"""Writing an output, and publishing it whole."""
