"""The plan: its nodes, the front ends that build it, and its rewrites."""
