"""Noticing another process on the card, or a slow clock, through npu-smi."""

import os
import re
import subprocess

_SLOWEST_CLOCK_SHARE = 0.95


class _Unreadable(Exception):
    pass


class Watch:
    """Watches the chip behind torch's device `index`."""

    def __init__(self, index: int) -> None:
        visible = re.findall(r"\d+", os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))
        self._logic_id = int(visible[index]) if index < len(visible) else index
        self._card_and_chip: tuple[int, int] | None = None

    def warnings(self) -> list[str]:
        """What is wrong at this moment. The caller keeps the card busy, for an idle one lowers its clock."""
        found = []
        for subject, check in (("Other processes", self._neighbours), ("The clock", self._clock)):
            try:
                self._card_and_chip = self._card_and_chip or self._locate()
                found += check(*self._card_and_chip)
            except _Unreadable as error:
                found.append(f"{subject} could not be checked ({error}).")
        return found

    def _locate(self) -> tuple[int, int]:
        header, *rows = _npu_smi("-m").strip().splitlines() or [""]
        columns = re.split(r"\s{2,}|\t", header.strip())
        for row in rows:
            fields = dict(zip(columns, row.split(), strict=False))
            card, chip = fields.get("NPU ID", ""), fields.get("Chip ID", "0")
            if fields.get("Chip Logic ID", card) == str(self._logic_id) and (card + chip).isdigit():
                return int(card), int(chip)
        raise _Unreadable(f"`npu-smi info -m` does not list device {self._logic_id}")

    def _neighbours(self, card: int, chip: int) -> list[str]:
        _, heading, table = _npu_smi().partition("Process id")
        if not heading:
            raise _Unreadable("`npu-smi info` lists no processes")
        rows = re.findall(r"^\|\s*(\d+)\s*(\d*)\s*\|\s*(\d+)\s*\|", table, re.MULTILINE)
        # Counted, not matched by id: inside a container the ids can be the host's.
        others = sum((int(row[0]), int(row[1] or 0)) == (card, chip) for row in rows) - 1
        if others < 1:
            return []
        who = "Another process was" if others == 1 else f"{others} other processes were"
        return [f"{who} on the card. Find an idle one with `npu-smi info` and choose it with --device."]

    def _clock(self, card: int, chip: int) -> list[str]:
        report = _npu_smi("-t", "common", "-i", str(card))
        rated, current = (
            re.findall(rf"Aicore {label}\(MHZ\)\s*:\s*(\d+)", report, re.IGNORECASE)
            for label in ("Freq", "curFreq")
        )
        if chip >= min(len(rated), len(current)):
            raise _Unreadable("`npu-smi info -t common` gives no frequency")
        if int(current[chip]) >= _SLOWEST_CLOCK_SHARE * int(rated[chip]):
            return []
        return [
            f"The card's clock was {current[chip]} MHz of its rated {rated[chip]} MHz. Check its temperature "
            "and power with `npu-smi info`."
        ]


def _npu_smi(*arguments: str) -> str:
    try:
        done = subprocess.run(["npu-smi", "info", *arguments], capture_output=True, timeout=30)
    except FileNotFoundError:
        raise _Unreadable("npu-smi is not on PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Unreadable("npu-smi does not answer") from error
    if done.returncode:
        raise _Unreadable(f"npu-smi ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")
