"""The quality gate.

Checks request `Metric`s, which the workers compute over all rows. Great Expectations is imported
only inside functions, which `gx_process` may call in a process of their own, and on a worker only
for a custom expectation.
"""
