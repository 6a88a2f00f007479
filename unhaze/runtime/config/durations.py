"""Lengths of time, as people type them."""

import re

_DAY = 86_400
_UNITS = {
    "s sec secs second seconds": 1,
    "min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": _DAY,
    "w wk wks week weeks": 7 * _DAY,
    "mo month months": 31 * _DAY,
    "y yr yrs year years": 366 * _DAY,
}
_SECONDS = {word: seconds for words, seconds in _UNITS.items() for word in words.split()}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)[\s,]*"


def parse_duration(value: object, least: float = 1) -> float:
    """Seconds, from text such as `7d`, `36 hours` or `1d 12h`. A month and a year are the longest ones."""
    text = str(value).strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    units = [unit for _, unit in parts]
    if units == ["m"]:
        raise ValueError("m may be minutes or months; write min or mo")
    # Beside hours or seconds, as in 1h30m, it is minutes.
    known = _SECONDS | ({"m": 60} if {"h", "s"} & set(units) else {})
    if not parts or not known.keys() >= set(units):
        raise ValueError("write a number with its unit, such as 7d, 36h or 90min")
    if (seconds := sum(float(number) * known[unit] for number, unit in parts)) < least:
        raise ValueError(f"it must be {least:g} s or more; leave it out for no limit")
    return seconds
