"""What outlasts a restart, in a file of our own: what was set on the page, and the last day of fog."""

import hashlib
import logging
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from unhaze.base.documents import Document, Section, parse_json
from unhaze.base.errors import InputError, UnhazeError
from unhaze.base.files import check_input, write_bytes
from unhaze.runtime.config.jobs import CameraJob, Plan
from unhaze.runtime.config.roster import Roster, edits, read_roster, roster_path, state_path
from unhaze.runtime.dehaze.controls import Controls
from unhaze.runtime.status.fog import FogStep

log = logging.getLogger(__name__)


class _Entry(Section):
    set: Controls
    instead_of: Controls  # what the config or the flags said of the same keys, if anything


class _State(Document):
    cameras: dict[str, _Entry]
    fog: dict[str, list[FogStep]] = Field(default={})
    unnamed: list[str] = Field(default=[])  # the last list's cameras that are called after their sources


class StateFile:
    """The later change wins: a value is kept until the config's own for that key is edited.

    A camera that leaves the config keeps its entry, in case it comes back.
    """

    def __init__(self, plan: Plan) -> None:
        self._path = plan.state or _default_path(plan)
        state = _read(self._path) if os.path.exists(self._path) else _State(cameras={})
        self._entries, self.fog = dict(state.cameras), state.fog
        self._unnamed = state.unnamed
        self._saved, self._complaint = self._text(), ""
        self._lock = threading.Lock()

    def follow(self, plan: Plan) -> None:
        """Before a plan comes into force: note its cameras' names, and let edited ones keep their entries."""
        cameras = [job for job in plan.jobs if isinstance(job, CameraJob)]
        before, self._unnamed = self._unnamed, [_key(job) for job in cameras if not job.is_named]
        renamed = [(_released_key(job), _key(job)) for job in cameras]
        # A new host or file makes a new name. Among namesakes, the roster has kept the name of an edited one.
        edited = [(old, new) for old, new in edits(before, self._unnamed) if _stem(old) != _stem(new)]
        with self._lock:
            for stored in (self._entries, self.fog):
                _rename(stored, renamed + [pair for pair in edited if pair[0] not in map(_key, cameras)])
        if plan.roster.names:
            _save_roster(plan.roster, roster_path(plan.state, plan.config))

    def controls_for(self, job: CameraJob) -> Controls:
        return job.controls.model_copy(update=self._in_force(job))

    def history_of(self, job: CameraJob) -> list[FogStep]:
        return self.fog.get(_key(job), [])

    def is_up_to_date(self) -> bool:
        """False while it cannot be written."""
        return not self._complaint

    def views_path_of(self, job: CameraJob) -> Path:
        """Where the alarm keeps what it has learnt of a camera."""
        return self._path.with_name(f"{self._path.stem}-view-{_digest(_key(job))[:12]}.safetensors")

    def report(self, job: CameraJob) -> None:
        """Say where a camera differs from its config, and where the config has taken over again."""
        if entry := self._entries.get(_key(job)):
            overrides = self._in_force(job)
            if edited := [key for key in entry.set.given() if key not in overrides]:
                log.info("%s: the edit of %s replaces what was set on the page", job.name, ", ".join(edited))
            if overrides:
                log.info(
                    "%s: %s as set on the page, and kept in %s", job.name, ", ".join(overrides), self._path
                )

    def save_controls(self, cameras: Iterable[tuple[CameraJob, Controls]]) -> None:
        """Store how each camera's controls differ from its job's."""
        for job, controls in cameras:
            changed = {key: value for key, value in controls if value != getattr(job.controls, key)}
            if changed:
                before = {key: value for key, value in job.controls.given().items() if key in changed}
                self._entries[_key(job)] = _Entry(set=Controls(**changed), instead_of=Controls(**before))
            else:
                self._entries.pop(_key(job), None)
        self.save()

    def save_fog(self, cameras: Iterable[tuple[CameraJob, list[FogStep]]]) -> None:
        self.fog = {_key(job): history for job, history in cameras if history}
        self.save()

    def save(self) -> None:
        """A full disk must not stop the cameras, or their controls."""
        with self._lock:
            try:
                if (text := self._text()) != self._saved:
                    write_bytes(self._path, text.encode() + b"\n")
                self._saved, self._complaint = text, ""
            except UnhazeError as error:
                if str(error) != self._complaint:
                    log.error(
                        "%s with --state, or the page's settings and fog are lost at the next start", error
                    )
                self._complaint = str(error)

    def _in_force(self, job: CameraJob) -> dict[str, Any]:
        if not (entry := self._entries.get(_key(job))):
            return {}
        then, now = entry.instead_of.given(), job.controls.given()
        return {
            key: value for key, value in entry.set.given().items() if then.get(key, ...) == now.get(key, ...)
        }

    def _text(self) -> str:
        state = _State(
            version=_State.NEWEST_VERSION, cameras=self._entries.copy(), fog=self.fog, unnamed=self._unnamed
        )
        return state.model_dump_json(exclude_unset=True)


def _read(path: Path) -> _State:
    try:
        check_input(path)
        return parse_json(_State, path.read_bytes(), path)
    except InputError as error:
        advice = "it is to keep what is set on the page, so move it away or name another with {--state}"
        raise InputError.about("{error} (" + advice + ")", error=error) from None


def _save_roster(roster: Roster, path: Path) -> None:
    """Other runs in the same folder have other hosts in it."""
    try:
        if (earlier := read_roster(path).names) | roster.names != earlier:
            write_bytes(path, Roster(names=earlier | roster.names).model_dump_json().encode() + b"\n")
    except UnhazeError as error:
        if any(len(group.numbers) > 1 for group in roster.names.values()):
            log.error("%s with --state, or give each camera a `name`: their numbers may change", error)


def _rename(stored: dict[str, Any], names: list[tuple[str, str]]) -> None:
    for old, new in names:
        if old in stored and new not in stored:
            stored[new] = stored.pop(old)


def _stem(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def _key(job: CameraJob) -> str:
    return job.name.encode(errors="replace").decode()


def _released_key(job: CameraJob) -> str:
    """The key in an earlier release's file, where a default name is followed by a digest of the source."""
    if not re.fullmatch(rf"{re.escape(job.source.name)}(-\d+)?", job.name):
        return _key(job)
    return f"{_key(job)}/{_digest(job.source.target.rpartition('@')[2])[:4]}"


def _default_path(plan: Plan) -> Path:
    """One file for each config, or else for each set of sources and outputs in each working folder."""
    if plan.config:  # Links are not followed: a deployment may move them.
        return state_path("state", [os.path.normpath(plan.config.absolute())])

    def path_for(cameras: list[CameraJob]) -> Path:
        outputs = (output.label for job in cameras for output in job.outputs)
        return state_path("state", [str(Path.cwd()), *map(_released_key, cameras), *outputs])

    cameras = [job for job in plan.jobs if isinstance(job, CameraJob)]
    released = path_for(cameras)  # An earlier release's file goes by the order of the sources.
    return released if os.path.exists(released) else path_for(sorted(cameras, key=_key))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
