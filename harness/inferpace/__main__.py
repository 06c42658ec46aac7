"""`python -m inferpace`."""

from inferpace.cli.app import main

main()
