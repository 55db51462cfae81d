"""The same as `kmhas train`."""

import sys

from kmhas.commands.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
