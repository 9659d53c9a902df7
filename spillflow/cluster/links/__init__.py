"""How the GPUs are connected, how fast that is, and what to set because of it."""
