"""Graph algorithms over edges that stay on the workers.

Vertices are numbered in the order of their ids. Edges are cut into blocks by their target, and
each block spills on its own, so only vectors with one value for each vertex must fit a worker.
"""
