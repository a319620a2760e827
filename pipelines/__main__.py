"""`python -m pipelines` is `genbags`."""

from pipelines.cli.app import main

main()
