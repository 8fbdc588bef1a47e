"""The `tracejit` command."""

import sys

from tracejit.command_line import main

__all__ = ["main"]

if __name__ == "__main__":
    sys.exit(main())
