import sys

from paceline.cli.main import main

# Spawned workers import this module again.
if __name__ == "__main__":
    sys.exit(main())
