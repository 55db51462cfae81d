"""The same as `kmhas evaluate`."""

import sys

from kmhas.commands.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
