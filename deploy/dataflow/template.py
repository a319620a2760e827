"""What the Flex Template's launcher runs: it turns the template's parameters into a genbags command."""

import argparse
import shlex
import sys

from pipelines.cli.app import main

NEEDS = {"prepare": ("config",), "predict": ("model", "rows")}


def parameters() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--command", required=True, choices=NEEDS)
    parser.add_argument("--out", required=True)
    parser.add_argument("--config")
    parser.add_argument("--model")
    parser.add_argument("--rows")
    parser.add_argument("--keep", type=shlex.split, default=[])
    parser.add_argument("--set", type=shlex.split, default=[])
    return parser


def command_line(arguments: list[str]) -> list[str]:
    """The launcher's own options come last, untouched."""
    parser = parameters()
    given, beam_options = parser.parse_known_args(arguments)
    if missing := [name for name in NEEDS[given.command] if not getattr(given, name)]:
        parser.error(f"{given.command} needs the parameter {missing[0]}")
    line = [given.command, *(getattr(given, name) for name in NEEDS[given.command]), f"--out={given.out}"]
    line += [f"--keep={column}" for column in given.keep] + [f"--set={change}" for change in given.set]
    # A launch that builds no graph fails, so `prepare` must run even where it is up to date.
    return line + ["--force"] * (given.command == "prepare") + beam_options


if __name__ == "__main__":
    sys.argv[1:] = command_line(sys.argv[1:])
    main()
