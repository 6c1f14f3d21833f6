import sys

from paceline.cli.main import learn

sys.exit(learn())
