"""Small label files that would cost much time or memory, and ones that are simply odd."""

import json
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unhaze.base.errors import InputError

labels = pytest.importorskip("unhaze.detection.labels")

BOX = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"


def voc(size=(9, 9), box=(1, 1, 5, 5), more=""):
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{sides}<object><name>car</name>{BOX.format(*box)}{more}</object></annotation>"


def coco(size=(9, 9), box=(1, 1, 5, 5)):
    image = '{{"id": 1, "file_name": "a.png", "width": {}, "height": {}}}'.format(*size)
    annotation = f'{{"image_id": 1, "category_id": 1, "bbox": [{", ".join(map(str, box))}]}}'
    return (
        f'{{"images": [{image}], "annotations": [{annotation}], "categories": [{{"id": 1, "name": "car"}}]}}'
    )


def read(folder, name, text):
    (folder / "a.png").write_text("x")
    (folder / name).write_text(text)
    return labels.read_labels(folder)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY x "xx">]>' + voc(more="&x;"), "DOCTYPE"),
        ("a.xml", voc(size=("1e999", 9)), "not valid as VOC"),
        ("a.json", coco(box=["[" * 100_000]), "not valid as COCO"),
        ("a.txt", "0 nan 0.5 0.1 0.1", "not valid as YOLO"),
    ],
    ids=["entities", "exponent", "nesting", "NaN"],
)
def test_it_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


def test_a_stated_size_costs_no_memory(tmp_path):
    polygon = "<polygon><x1>1</x1><y1>1</y1><x2>5</x2><y2>1</y2><x3>5</x3><y3>5</y3></polygon>"
    tracemalloc.start()
    found = read(tmp_path, "a.xml", voc(size=(9000, 9000), more=polygon))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.pictures[0].names == ["car"]
    assert peak < 1 << 20


def test_a_pipe_among_the_labels_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "b.json")
    with pytest.raises(InputError, match="is a pipe"):
        read(tmp_path, "a.xml", voc())


def test_many_namesakes_are_told_apart_by_their_folders(tmp_path):
    content = json.loads(coco())
    content["images"] = [{"id": n, "file_name": f"{n}/a.png"} for n in range(20_000)]
    (tmp_path / "1").mkdir()
    (tmp_path / "1/a.png").write_text("x")
    (found,) = read(tmp_path, "a.json", json.dumps(content)).pictures
    assert (found.picture, found.names) == (tmp_path / "1/a.png", ["car"])


NUMBERS = st.sampled_from(["0", "1", "0.5", "-1", "1e999", "1e30", "9" * 400, "NaN", '""', "null", "[]"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=100)
@given(st.lists(NUMBERS, min_size=6, max_size=6), st.sampled_from(["a.xml", "a.json", "a.txt"]))
def test_any_numbers_give_finite_boxes_or_a_message(numbers, name):
    size, box = numbers[:2], numbers[2:]
    text = {"a.xml": voc(size, box), "a.json": coco(size, box), "a.txt": " ".join(numbers[1:])}[name]
    with tempfile.TemporaryDirectory() as folder:
        try:
            assert np.isfinite(read(Path(folder), name, text).pictures[0].boxes).all()
        except InputError as error:
            assert name in str(error)
