"""The command `genbags`, for which no table fits in memory. It logs the size of each fetch of records."""

import sys
import time

from llp_core.data import loading
from pipelines.cli.app import main
from pipelines.storage import files

read, write = files.read, files.write


def counted(path, *span):
    content = read(path, *span)
    if "/bags/" in path or "/rows/" in path:
        print(f"fetched {len(content)}", file=sys.stderr, flush=True)
    return content


def slowly(path, content):
    """Leaves a test the time to kill this process between two checkpoints."""
    write(path, content)
    time.sleep(0.1 * ("checkpoint" in path))


files.read, files.write, loading._MOST_ROWS = counted, slowly, 30_000
main()
