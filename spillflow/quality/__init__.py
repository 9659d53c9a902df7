"""The quality gate.

Checks ask `Question`s, which the workers answer for every row. Great Expectations is imported
only inside functions, and on a worker only for a custom expectation.
"""
