"""What a column's header says: its words, whether it names a time, and in which unit."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

# Each unit's size in microseconds, as a power of ten. Folding turns the micro sign into Greek mu.
UNIT_EXPONENTS = {
    spelling: exponent
    for exponent, spellings in {
        -3: "ns nsec nsecs nsecond nanos nanosecond nanoseconds 纳秒",
        0: "us μs usec usecs usecond μsec micros microsecond microseconds 微秒 祍 ìs",  # or garbled
        3: "ms msec msecs msecond millis millisecond milliseconds 毫秒",
        6: "s sec secs second seconds 秒",
    }.items()
    for spelling in spellings.split()
}
UNIT_NAMES: dict[int | None, str] = {-3: "ns", 0: "µs", 3: "ms", 6: "s"}
UNITS = "ns, us (or µs), ms or s"
TIME_WORDS = frozenset(
    {"time", "times", "timing", "duration", "latency", "elapsed", "runtime", "walltime", "zeit", "dauer"}
    | {"laufzeit", "temps", "durée", "tiempo", "耗时", "时间", "时延", "延迟", "用时"}
)
_ABOUT_TIME = frozenset({*TIME_WORDS, *UNIT_EXPONENTS, "mean", "median", "avg", "average", "/"})
# Just before a unit of time, these make a rate: `gb_s`, `tokens_sec`.
_COUNTED = re.compile(
    r"[kmgtp]i?(b|bit|byte|flop|op)s?|(byte|bit|flop|op|tok|token|img|image|frame|sample|it|iter|iteration|step"
    r"|item|elem|element|row|req|request|seq|sequence|call|word|pixel)s?|queries"
)
_RATE_WORD = re.compile("throughput|bandwidth|bw|rate|speed|[gt]flops|gbps|吞吐量?|带宽")
_OF_THE_KERNEL = re.compile(
    r"((kernel|gpu|npu|cuda|device|wall|total|step|call|fwd|bwd|forward|backward|exec|execution|run|best|in|per"
    r"|iter|min|max|est|estimated|predicted|measured|sample|rep|trial|[tyrp]|\d+)( |$))*"
)
_CHINESE_WORDS = "|".join(word for word in sorted({*TIME_WORDS, *UNIT_EXPONENTS}) if word >= "\u4e00")
_LATEX_MU = re.compile(r"\$?\\(?:text)?mu\$? ?")
_SPLIT_UNIT = re.compile(r"(?<![a-z])(μ|u|nano|micro|milli|(?<=[(\[])[nm])[ _-](?=s(?:ec|\b))")
_JOINED_UNIT = re.compile(rf"({'|'.join(TIME_WORDS)}|mean|median|avg)(?=[nuμm]s|sec|milli|micro)")  # timeUs
_SCALED_UNIT = re.compile(r"[(\[][x×* ]*[\d.^e−-]+ ?[nuμm]?s|s ?[/x×*] ?10")


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """The same string for all spellings that differ only in case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(header: str) -> list[str]:
    """`Time (µs)`, `time_µs` and `run2 µs` as their words, numbers and slashes."""
    spaced = _JOINED_UNIT.sub(r"\1 ", re.sub(f"({_CHINESE_WORDS})", r" \1 ", fold(header)))
    joined = _SPLIT_UNIT.sub(r"\1", _LATEX_MU.sub("μ", spaced))
    # What stands before an s stays with it: `?s` is a µs that lost its µ on export, and is not seconds.
    return re.findall(r"\d+|[^\w\s(\[{/,:.\-【]s(?:ec)?\b|[^\W\d_]+|/", joined)


@lru_cache(maxsize=4096)
def key(header: str) -> str:
    """A header's words in one spelling, for matching: `Time (ms)` and `time_ms` are both `time ms`."""
    return " ".join(words(header))


def unit_exponent(header: str) -> int | None:
    """The one unit of time that the header states. `time/ms` states one; the rate `GB/s` does not."""
    if header == "S" or _SCALED_UNIT.search(fold(header)) or is_rate(header):  # S is a size or a length
        return None
    parts, exponents = words(header), set()
    for place, word in enumerate(parts):
        before = ["", "", *parts][place : place + 2]
        quantity = before[0] in TIME_WORDS or (before[0] == "t" and word != "s")
        if word in UNIT_EXPONENTS and (before[1] not in ("/", "per") or quantity):
            exponents.add(UNIT_EXPONENTS[word])
    return exponents.pop() if len(exponents) == 1 else None


def is_rate(header: str) -> bool:
    """`time_per_token_s` is a time, and so is `step_ms`: few rates are per millisecond."""
    parts = words(header)
    if not TIME_WORDS.isdisjoint(parts):
        return False
    per_second = (before for before, word in pairwise(parts) if UNIT_EXPONENTS.get(word) == 6)
    counted = any(_COUNTED.fullmatch(word) or word in ("/", "per") for word in per_second)
    return counted or any(map(_RATE_WORD.fullmatch, parts))


def subject(header: str) -> str:
    """The header without its unit and its words for time: `fuse` for `fuse time (us)`."""
    # The slash of `w/o fuse` separates nothing.
    pieces = re.split(rf"((?:[ _()\[\]\uff08\uff09]|(?<!\b[wW])/)+|\b-\b|{_CHINESE_WORDS})", header)
    kept = [piece for piece in pieces if not (words(piece) and set(words(piece)) <= _ABOUT_TIME)]
    return re.sub(r"[(\[\uff08] *[)\]\uff09]", "", "".join(kept)).strip(" _/,").rstrip("-")


def has_capital_unit(header: str) -> bool:
    """As in `TIME_US`."""
    return any(fold(word) in UNIT_EXPONENTS and word != word.lower() for word in re.split(r"[\W_]+", header))


def names_time(header: str) -> bool:
    return unit_exponent(header) is not None or not TIME_WORDS.isdisjoint(words(header))


def names_kernel_time(header: str) -> bool:
    """Whether the header says no more than that this is the kernel's time."""
    return bool(_OF_THE_KERNEL.fullmatch(key(subject(header))))
