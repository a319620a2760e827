"""Sizes past which input is refused at once. docs/input.md lists them for users."""

CONFIG_BYTES = 1 << 20
CONFIG_VALUES = 200_000
LINE_BYTES = 1 << 20
COLUMNS = 10_000
SHEET_CELLS = 50_000_000
CLASSES = 200
DISTRIBUTIONS = 128
PROXIES = 256
GROUPINGS = 64
BAGS_PER_ROW = 512
SLOTS = 1 << 26
