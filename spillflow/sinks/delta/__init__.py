"""An output that is a Delta Lake table. Only this package needs `deltalake`."""
