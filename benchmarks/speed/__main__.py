import argparse
from pathlib import Path

from benchmarks.speed.measure import Bench
from benchmarks.speed.suites import SUITES

parser = argparse.ArgumentParser(
    description="Measure speed and memory on synthetic data, and print a Markdown table."
)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--folder", type=Path, default=Path(".cache/benchmarks"), help="needs 40 GB at full size")
parser.add_argument("--scale", type=float, default=1, help="share of the full sizes")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--long-repeats", type=int, default=3, help="of the runs that take minutes")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()}")

arguments.folder.mkdir(parents=True, exist_ok=True)
bench = Bench(arguments.folder.absolute(), arguments.scale, arguments.repeats, arguments.long_repeats)
print("| Work | Seconds | Peak GB | Result |\n|---|---:|---:|---|")
for name in arguments.suites or SUITES:
    for work, cost, result in SUITES[name](bench):
        measured = f"{cost.seconds:.{2 if cost.seconds < 1 else 1}f} | {cost.gigabytes:.2f}" if cost else "|"
        print(f"| {work} | {measured} | {result} |", flush=True)
