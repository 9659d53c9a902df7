"""How a worker's memory is shared out."""
