import errno
import logging
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhaze.base.errors import InputError
from unhaze.base.trees import Walk
from unhaze.media.containers import is_still
from unhaze.sampling import plan_samples
from unhaze.training.data.layouts import find_pairs


def make(root, files=(), links=()):
    for path in (root / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    for link, target in links:
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(root / target)


def names(root):
    return [str(path.relative_to(root)) for path in Walk(root, is_still, "pictures").whole()]


FOLDERS = st.sampled_from(["in", "in/a", "in/a/b", "out", "out/c", "far"])


@given(st.lists(st.tuples(FOLDERS, FOLDERS, st.booleans()), max_size=12))
def test_each_file_is_reached_once_through_any_links(links):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        files = [f"{name}/p.png" for name in ("in", "in/a", "in/a/b", "out", "out/c", "far")]
        make(root, files)
        for number, (place, target, to_file) in enumerate(links):
            make(root, links=[(f"{place}/{number}{'.png' * to_file}", target + "/p.png" * to_file)])
        found = [path.resolve() for path in Walk(root / "in", is_still, "pictures")]
        assert len(found) == len(set(found))
        assert {root / name for name in files[:3]} <= set(found)
        for place, target, _ in links:
            assert not place.startswith("in") or root / target / "p.png" in found


def test_links_that_double_at_each_level_cost_one_visit_each(tmp_path, monkeypatch):
    make(tmp_path, ["30/a.png"], [(f"{n}/{side}", str(n + 1)) for n in range(30) for side in "lr"])
    visits, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: visits.append(path) or scandir(path))
    assert names(tmp_path / "0") == ["l/" * 30 + "a.png"]
    assert len(visits) == 31


def test_all_that_is_passed_over_is_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "unhaze")
    files = ["in/mon/a.png", "in/.old/b.png", "in/lost+found/c.png", "in/notes.txt", "in/blob"]
    links = [("in/latest", "in/mon"), ("in/b.png", "in/mon/a.png"), ("in/up", "."), ("in/c.png", "in/blob")]
    make(tmp_path, files, [*links, ("in/drive", "absent")])
    assert names(tmp_path / "in") == ["c.png", "mon/a.png"]
    for name in (".old", "lost+found", "1 .txt", "latest, b.png", "(up)", "drive"):
        assert name in caplog.text


@pytest.mark.parametrize("command", [lambda folder: plan_samples([folder], 4), find_pairs])
def test_a_folder_that_cannot_be_entered_stops_a_command_that_needs_it_all(tmp_path, monkeypatch, command):
    make(tmp_path, ["hazy/a.png", "gt/a.png", "night/b.png"])
    scandir = os.scandir

    def as_another_user(path):  # Root may read any folder.
        if path == tmp_path / "night":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="night: cannot be read"):
        patch.setattr(os, "scandir", as_another_user)
        command(tmp_path)


def test_pairs_may_share_their_clear_pictures_through_links(tmp_path):
    links = [("thick/gt", "thin/gt"), ("thin/gt/b.png", "thin/gt/a.png"), ("thin/loop", ".")]
    make(tmp_path, ["thin/gt/a.png", *(f"{s}/hazy/{n}.png" for s in ("thin", "thick") for n in "ab")], links)
    assert len(find_pairs(tmp_path)) == 4
