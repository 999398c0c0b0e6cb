"""Labels that mislead as they are written: a device's number, and a size with points between its digits."""

import re

import pandas as pd

from analysis.readers.headers import key
from analysis.readers.wording import quoted

_DEVICE_NUMBER = r"\d{1,2}"  # 910 and 4090 are names
_DEVICE_NAME = re.compile("(device|gpu) name")
_GROUPED = r"[1-9]\d{0,2}(?:\.\d{3})+"


def device_name_column(labels: pd.DataFrame, targets: pd.Series) -> str | None:
    """The column that names the devices, where the targets only number them."""
    named = [header for header in labels if _DEVICE_NAME.fullmatch(key(header))]
    return named[0] if named and _are_numbered(targets) else None


def target_names(labels: pd.DataFrame, targets: pd.Series) -> pd.Series:
    """A device's number says nothing about it, and is kept only to tell several apart."""
    if not _are_numbered(targets):
        return targets
    header = device_name_column(labels, targets)
    if targets.nunique() == 1:
        return labels[header] if header else pd.Series("", targets.index, dtype=object)
    return labels[header] + " (device " + targets + ")" if header else "device " + targets


def _are_numbered(targets: pd.Series) -> bool:
    return all(re.fullmatch(_DEVICE_NUMBER, text) for text in targets.unique())


def without_grouping(workloads: pd.DataFrame, mark: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Reads `2.048` as 2048 if the times' decimal `mark` is a comma. Also returns sentences that say so."""
    reading = []
    for header, column in workloads.items():
        texts = pd.Series(column.unique(), dtype=object)
        grouped, small = texts[texts.str.fullmatch(_GROUPED)], texts[texts.str.fullmatch(r"\d{1,3}")]
        if grouped.empty or len(grouped) + len(small) < len(texts):
            continue
        written = grouped.iloc[0]
        said, whole = f"In {quoted(header)}, {written}", written.replace(".", "")
        if mark == ",":
            workloads = workloads.assign(**{header: column.str.replace(".", "")})
            reading.append(f"{said} is {whole}, since the times have decimal commas.")
        elif len(small):
            reading.append(f"{said} could be {whole}, so it is only a name. Write {whole} or {written}0.")
    return workloads, reading
