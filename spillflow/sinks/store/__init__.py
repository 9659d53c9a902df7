"""Plain files on an object store, which cannot replace a folder in one step."""
