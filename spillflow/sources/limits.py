"""The sizes past which input is refused. Each lies well above real use."""

MOST_COLUMNS = 20_000
MOST_NESTING = 32
MOST_RECORD_BYTES = 64 * 2**20
