"""``python -m rtsim``."""

from ._cli import main

main()
