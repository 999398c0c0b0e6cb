"""A run of each format, as the code of its time wrote it. Never make one again."""

from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"
FORMAT_1 = FIXTURES / "format-1"
FORMAT_2 = FIXTURES / "format-2.zip"
FORMAT_3 = FIXTURES / "format-3.zip"
FORMAT_4 = FIXTURES / "format-4.zip"
BY_FORMAT = {1: FORMAT_1, 2: FORMAT_2, 3: FORMAT_3, 4: FORMAT_4}
