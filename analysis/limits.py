"""How large an input may be, and the names that a toggle cannot take."""

MAX_TOGGLES = 12
MAX_FILE_BYTES = 64_000_000
MAX_FIELDS = 20_000_000  # rows times columns, which is what a table costs in memory

RESERVED_COLUMNS = (
    "workload",
    "target",
    "kind",
    "cache",
    "cell",
    "role",
    "block",
    "draw",
    "status",
    "time_us",
    "reason",
)
BASELINE = "baseline"
ALL_ON = "all"
RESERVED_NAMES = frozenset({*RESERVED_COLUMNS, BASELINE, ALL_ON})
