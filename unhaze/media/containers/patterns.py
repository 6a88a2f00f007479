"""The name of numbered frames, such as `frames/%06d.png`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from unhaze.media.containers import STILL_FORMATS

_FIELD = re.compile(r"%%|%(\d{0,2})d")


@dataclass(frozen=True)
class Pattern:
    folder: Path
    before: str
    digits: int  # the least
    after: str

    def path(self, number: int) -> Path:
        return self.folder / f"{self.before}{number:0{self.digits}d}{self.after}"

    def existing(self) -> dict[int, Path]:
        """Its files, in the order of their numbers."""
        shape = re.compile(f"{re.escape(self.before)}([0-9]+){re.escape(self.after)}")
        found = map(shape.fullmatch, os.listdir(self.folder) if self.folder.is_dir() else ())  # noqa: PTH208
        numbers = (int(name[1]) for name in found if name and name[1] == f"{int(name[1]):0{self.digits}d}")
        return {number: self.path(number) for number in sorted(numbers)}

    def __str__(self) -> str:
        before, after = (part.replace("%", "%%") for part in (self.before, self.after))
        return str(self.folder / f"{before}%{f'0{self.digits}' if self.digits else ''}d{after}")


def find_pattern(text: str) -> Pattern | None:
    """None unless it is a picture's name with one number in it. A folder's name is taken as it is."""
    path = Path(text)
    fields = [field for field in _FIELD.finditer(path.name) if field[1] is not None]
    if len(fields) != 1 or path.suffix.lower() not in STILL_FORMATS:
        return None
    before, after = path.name[: fields[0].start()], path.name[fields[0].end() :]
    return Pattern(path.parent, before.replace("%%", "%"), int(fields[0][1] or 0), after.replace("%%", "%"))
