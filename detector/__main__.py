"""`python -m detector` is the `detect` command."""

from detector.cli.main import main

main()
