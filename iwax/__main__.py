"""``python -m iwax``."""

import sys

from iwax.cli import main

if __name__ == "__main__":
    sys.exit(main())
