"""Reading the documents that users store: YAML settings and versioned JSON records."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from unhaze.base.errors import InputError
from unhaze.base.files import check_input
from unhaze.base.redaction import MASK

MAX_SETTINGS_BYTES, MAX_JSON_BYTES = 1 << 20, 4 << 20
# On what a document becomes, with each of YAML's aliases and merges written out.
MAX_DEPTH, MAX_VALUES, MAX_CHARACTERS = 32, 100_000, 4 << 20
MAX_VALUE_CHARACTERS = 16_384
_MOST_FAULTS, _LONGEST_KEY = 10, 200
_TOO_DEEP = f"is nested too deeply, past {MAX_DEPTH} levels"
_TOO_MANY = (
    f"comes to more than {MAX_VALUES:,} values or 4 MiB, with its aliases written out; make it shorter"
)
_TOO_LONG = f"has a value of more than {MAX_VALUE_CHARACTERS:,} characters; check its quotes"
_PASTED = "has curly quotes or a non-breaking space; type the line again in a plain text editor"


class Section(BaseModel):
    """A group of settings, in which an unknown key is an error and a choice may have any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any, field: ValidationInfo) -> Any:
        is_word = isinstance(value, str) and _is_choice(cls.model_fields[str(field.field_name)].annotation)
        return value.strip().lower() if is_word else value


def _is_choice(annotation: Any) -> bool:
    return get_origin(annotation) is Literal or any(map(_is_choice, get_args(annotation)))


class Document(Section):
    """The top level of a stored format."""

    NEWEST_VERSION: ClassVar[int] = 1
    version: int = 1


SectionT = TypeVar("SectionT", bound=Section)


def validate(
    kind: type[SectionT], content: Any, origin: str | Path, names: dict[str, str] | None = None
) -> SectionT:
    """Build `kind` from plain data, naming each wrong key. Values are never quoted: they may be secrets.

    `names` has the keys that the user knows by another name, such as a flag.
    """
    if not isinstance(content, dict):
        raise InputError(f"{origin}: expected keys with values; compare it with the examples in docs/")
    version = str(content.get("version"))
    if issubclass(kind, Document) and version.isdecimal() and float(version) > kind.NEWEST_VERSION:
        raise InputError(
            f"{origin}: format version {version[:_LONGEST_KEY]} is newer than this unhaze reads "
            f"({kind.NEWEST_VERSION}); upgrade unhaze"
        )
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:_MOST_FAULTS]:
            # A comma or a colon in an unquoted password turns a part of it into a key.
            where = ".".join(MASK if "@" in key else key[:_LONGEST_KEY] for key in map(str, fault["loc"]))
            # Between braces, a key that lacks its colon and space takes in its value.
            if fault["input"] is None:
                where = re.sub(r"(?s)([\s:=]).*", rf"\1{MASK}", where)
            what = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(
                f"{(names or {}).get(where, where)}: {what}".removeprefix(": ").replace("Value error, ", "")
            )
        faults += [f"and {error.error_count() - _MOST_FAULTS} more"] * (error.error_count() > _MOST_FAULTS)
        raise InputError(f"{origin}: {'; '.join(faults)}".removeprefix(": ")) from None
    except OverflowError:
        raise InputError(f"{origin}: a number is far too large; check it".removeprefix(": ")) from None


def check_path(text: str) -> str:
    """For a validator. Here a Windows path would be one odd name, in the wrong folder."""
    if re.search(r"^[A-Za-z]:/|[\\\x00-\x1f\x85\u2028\u2029]", text) and not os.path.exists(text):
        # Between double quotes, YAML has already made a control character of \n or \t.
        raise ValueError("looks like a Windows path; write it with / between folders and no drive letter")
    return text


def parse_json(kind: type[SectionT], text: str | bytes, origin: str | Path) -> SectionT:
    """Build `kind` from JSON text."""
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{origin}: is damaged or not JSON ({error}); make it again") from None
    except RecursionError:
        raise InputError(f"{origin}: {_TOO_DEEP}; make it again") from None
    level = [content]
    for _ in range(MAX_DEPTH):
        groups = (
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        )
        level = [value for group in groups for value in group]
    if level:
        raise InputError(f"{origin}: {_TOO_DEEP}; make it again")
    return validate(kind, content, origin)


def read_json(kind: type[SectionT], path: Path) -> SectionT:
    check_input(path)
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path}: is larger than the 4 MiB that such a file may be; check the path")
    return parse_json(kind, path.read_bytes(), path)


class _Extent(NamedTuple):
    """Of a YAML value, with all that is inside it."""

    values: int
    characters: int
    depth: int


def _check_extent(events: Iterable[Any], path: Path) -> None:
    """Measure a YAML document from its parser's events, before anything is built from it."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

    anchored: dict[str | None, _Extent] = {}
    values = characters = 0
    # For each collection that has begun: its anchor, both counts before it, and the depth of its contents.
    within: list[list[Any]] = []
    for event in events:
        anchor, before, depth = getattr(event, "anchor", None), (values, characters), 0
        if isinstance(event, CollectionStartEvent):
            values += 1
            # Until it ends, an alias to it would be a loop.
            anchored[anchor] = _Extent(0, 0, MAX_DEPTH + 1)
            within.append([anchor, before, 0])
        elif isinstance(event, CollectionEndEvent):
            anchor, before, depth = within.pop()
            depth += 1
            anchored[anchor] = _Extent(values - before[0], characters - before[1], depth)
        elif isinstance(event, ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            anchored[anchor] = _Extent(1, len(event.value), 0)
            if len(event.value) > MAX_VALUE_CHARACTERS:
                raise InputError(f"{path}, line {event.start_mark.line + 1}: {_TOO_LONG}")
        elif isinstance(event, AliasEvent) and anchor in anchored:
            more_values, more_characters, depth = anchored[anchor]
            values, characters = values + more_values, characters + more_characters
        if within:
            within[-1][2] = max(within[-1][2], depth)
        if len(within) + depth > MAX_DEPTH:
            raise InputError(f"{path}, line {event.start_mark.line + 1}: {_TOO_DEEP}; make it simpler")
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise InputError(f"{path}, line {event.start_mark.line + 1}: {_TOO_MANY}")


def read_yaml(path: Path, *, as_typed: bool = False) -> Any:
    """The plain data in a YAML file, for `validate`. With `as_typed`, 007 and 1.10 are left as that text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    def text(_: object, node: Any) -> str:
        # Word processors and web pages put these in, and YAML takes them for letters.
        if not node.style and re.search(r"^[\u2018-\u201f]|\xa0", node.value):
            raise InputError(f"{path}, line {node.start_mark.line + 1}: {_PASTED}")
        return node.value

    class Constructor(SafeConstructor):
        pass

    for kind in ("str", "int", "float", "bool", "timestamp") if as_typed else ("str",):
        Constructor.add_constructor(f"tag:yaml.org,2002:{kind}", text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    yaml.composer.warn_double_anchors = False

    check_input(path)
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise InputError(f"{path}: is larger than the 1 MiB that a settings file may be; check the path")
    try:
        stored = path.read_bytes()
        _check_extent(YAML(typ="safe", pure=True).parse(stored), path)
        return yaml.load(stored)
    except InputError:
        raise
    except MarkedYAMLError as error:
        # The parser stumbles only on a later line.
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            if ":\xa0".encode() in line.partition(b"#")[0]:
                raise InputError(f"{path}, line {number}: {_PASTED}") from None
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: {_advice(error.problem)}") from None
    except YAMLError:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError):
        # Such as the date 2026-13-01, or a tag that does not suit its value.
        raise InputError(f"{path}: {_advice('')}") from None


def _advice(problem: str) -> str:
    """The library's own words are not repeated, since they quote values, which may be secrets."""
    if problem.startswith("found duplicate key"):
        return f"{problem.partition(' with value')[0]}; keep one"
    if "escape" in problem or "hexdecimal" in problem:
        return "has a backslash in double quotes; use / in a Windows path, or else single quotes"
    if "'`'" in problem:
        return "has the backticks of a Markdown page; delete them"
    if r"'\t'" in problem:
        return "has a tab; use spaces"
    return (
        "is not valid YAML; check the indentation, "
        "and put single quotes around a value that holds symbols, such as '{name}.mp4'"
    )
