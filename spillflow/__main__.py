"""`python -m spillflow`. Dask's workers import this too, so it stays light."""

import sys

if __name__ == "__main__":
    from spillflow.cli import main

    sys.exit(main())
