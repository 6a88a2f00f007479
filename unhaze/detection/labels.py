"""Finding a data set's pictures and their COCO, VOC or YOLO labels, in whatever folders they lie.

supervision reads each picture's boxes. Its whole-set loaders take one layout, and keep every mask.
"""

import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from supervision.dataset.formats import coco, pascal_voc, yolo

from unhaze.base.documents import MAX_DEPTH, read_yaml
from unhaze.base.errors import InputError
from unhaze.base.files import is_stream
from unhaze.base.trees import Walk, real
from unhaze.detection.classes import plain
from unhaze.media.containers import is_still

log = logging.getLogger(__name__)

# In one picture. Matching takes memory for each pair of a label and a detection.
MAX_BOXES = 20_000


class Labelled(NamedTuple):
    picture: Path
    boxes: NDArray  # rows of left, top, right, bottom: in pixels, or for YOLO as fractions
    names: list[str]
    ignored: NDArray  # for each box, whether it is a crowd or marked as difficult
    size: tuple[int, int] | None = None  # of the picture that was labelled, if the labels say


class Labels(NamedTuple):
    format: str
    pictures: list[Labelled]

    def in_pixels(self, labelled: Labelled, size: tuple[int, int]) -> NDArray:
        """Its boxes, on the upright picture of this size."""
        if labelled.size and all(labelled.size) and labelled.size != size:
            raise InputError(
                "{}: is {}x{} when upright, and its labels are for {}x{}; ".format(
                    labelled.picture, *size, *labelled.size
                )
                + "use the pictures that were labelled, or leave it out"
            )
        return labelled.boxes * (size * 2) if self.format == "YOLO" else labelled.boxes


class _WithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could grow to any size")


class _YoloList(NamedTuple):
    names: dict[int, str]
    source: Path | None = None
    poses: bool = False  # whether keypoints follow each box


def read_labels(data: Path, labels: Path | None = None) -> Labels:
    """The pictures in the tree `data` that have labels in the file or tree `labels`, by default the same."""
    if not os.path.isdir(data):
        raise InputError(
            f"{data}: is not a folder; name that of the pictures, and their labels with --labels"
        )
    if labels and not os.path.exists(labels):
        raise InputError(f"{labels}: no such file or folder; check the path")
    pictures = list(filter(is_still, files := _files(data)))
    if not pictures:
        raise InputError(f"{data}: has no pictures in it; name their folder, and their labels with --labels")
    if labels:
        files = _files(labels) if labels.is_dir() else [labels]

    def ending_in(suffix: str) -> list[Path]:
        return [path for path in files if path.suffix.lower() == suffix]

    if sets := [path for path in ending_in(".json") if _is_coco(path)]:
        if sets[1:]:
            raise InputError(f"{sets[0]} and {sets[1]} both hold COCO labels; choose one with --labels")
        found = Labels("COCO", _read_coco(sets[0], pictures))
    elif pairs := _pair(pictures, ending_in(".xml")):
        found = Labels("VOC", [_read_voc(*pair) for pair in pairs.items()])
    elif pairs := _pair(pictures, ending_in(".txt")):
        # Folders that were labelled apart number their classes apart.
        lists = {folder: _yolo_list(folder) for folder in sorted({path.parent for path in pairs.values()})}
        for source in dict.fromkeys(one.source for one in lists.values() if one.source):
            log.info("taking the names of the classes from %s", source)
        folders = {picture.parent: lists[path.parent] for picture, path in pairs.items()}
        # A picture with nothing in it needs no file.
        among = [picture for picture in pictures if picture.parent in folders]
        if bare := len(among) - len(pairs):
            log.info("%s: taking the %d pictures that have no .txt to hold nothing", data, bare)
        found = Labels("YOLO", [_read_yolo(one, pairs.get(one), folders[one.parent]) for one in among])
    else:
        raise InputError(
            f"{labels or data}: has no COCO .json, and no VOC .xml or YOLO .txt that is named as a picture; "
            "say where they are with --labels"
        )
    if unlabelled := len(pictures) - len(found.pictures):
        log.info("%s: passing over %d pictures that have no labels", data, unlabelled)
    return found


def _read_coco(path: Path, pictures: list[Path]) -> list[Labelled]:
    by_ending, found, absent = defaultdict(list), [], []
    for picture in pictures:
        for ending in _endings(picture.absolute()):
            by_ending[_folded(ending)].append(picture)
    with _reading(path, "COCO"):
        content = json.loads(_text(path))
        # Converters write an id as 7 in one list and as "7" in another.
        names = {int(category["id"]): str(category["name"]) for category in content["categories"]}
        for annotation in content["annotations"]:
            annotation["image_id"] = str(annotation["image_id"])
        annotations = coco.group_coco_annotations_by_image_id(content["annotations"])
        files = [Path(image["file_name"].replace("\\", "/")) for image in content["images"]]
        if any(len(name.parts) > MAX_DEPTH for name in files):
            raise ValueError(f"a file name is more than {MAX_DEPTH} folders deep")
        listed = Counter(ending for name in files for ending in _endings(name))
        if twice := [name for name, count in Counter(files).items() if count > 1]:
            raise ValueError(f"it lists {twice[0]} twice")
        if len({str(image["id"]) for image in content["images"]}) < len(files):
            raise ValueError("two of its images have one id")
        for image, name in zip(content["images"], files, strict=True):
            # Labelling tools write folders of their own, so folders count only where names repeat.
            ending = next((ending for ending in _endings(name) if listed[ending] == 1), name.parts)
            candidates = by_ending.get(_folded(ending))
            if not candidates:
                absent.append(name)
                continue
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            boxes = coco.coco_annotations_to_detections(annotations.get(str(image["id"]), []), size, False)
            _check_boxes(boxes.xyxy)
            crowds = np.array(boxes.data.get("iscrowd", []), bool)
            picture = _nearest(path.parent / name, candidates)
            found.append(Labelled(picture, boxes.xyxy, [names[i] for i in boxes.class_id], crowds, size))
    if not found:
        raise InputError(f"{path}: none of its pictures is there; name their folder as DATA")
    if absent:
        log.warning("%s: %d of its pictures are not there, such as %s", path, len(absent), absent[0])
    return found


def _endings(path: Path) -> Iterator[tuple[str, ...]]:
    """Its last part, its last two, and so on."""
    return (path.parts[-count:] for count in range(1, len(path.parts) + 1))


def _folded(parts: tuple[str, ...]) -> str:
    return "/".join(parts).casefold()


def _read_voc(picture: Path, path: Path) -> Labelled:
    with _reading(path, "VOC"):
        root = ElementTree.fromstring(_bytes(path), ElementTree.XMLParser(target=_WithoutEntities()))
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>")
        width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        # supervision would make a mask of the stated size for each box, and only the boxes are used.
        for thing in root.findall("object"):
            thing[:] = [part for part in thing if part.tag != "polygon"]
        boxes, names = pascal_voc.detections_from_xml_obj(root, [], (1, 1))
        _check_boxes(boxes.xyxy)
    difficult = [plain(thing.findtext("difficult")) in ("1", "true") for thing in root.findall("object")]
    # supervision counts VOC's pixels from 1. Labelling tools write edges, which count from 0.
    edges = boxes.xyxy + np.array([1, 1, 0, 0])
    return Labelled(
        picture, edges, [names[i] for i in boxes.class_id], np.array(difficult, bool), (width, height)
    )


def _read_yolo(picture: Path, path: Path | None, listed: _YoloList) -> Labelled:
    names = listed.names
    with _reading(path or picture, "YOLO"):
        lines = [line for line in _text(path).splitlines() if line.strip()] if path else []
        if listed.poses:
            lines = [" ".join(line.split()[:5]) for line in lines]
        elif any(max(map(float, line.split()[5:]), default=0) == 2 for line in lines):  # a visible keypoint
            raise InputError(f"{path}: holds keypoints; put their data.yaml, with its kpt_shape, beside it")
        boxes = yolo.yolo_annotations_to_detections(lines, (1, 1), with_masks=False)
        _check_boxes(boxes.xyxy)
        if (boxes.xyxy > 2).any():
            raise ValueError("its boxes are not fractions of the picture")
        if unnamed := names and set(boxes.class_id.tolist()) - names.keys():
            raise ValueError(f"the list of names has no class {min(unnamed)}")
    named = [names.get(number, str(number)) for number in boxes.class_id.tolist()]
    return Labelled(picture, boxes.xyxy, named, np.zeros(len(named), bool))


def _yolo_list(labels: Path) -> _YoloList:
    """The nearest, which is at most two folders up, as from labels/val. It has no names if there is none."""
    for folder in [real(labels), *real(labels).parents][:3]:
        if found := list(filter(None, map(_read_yolo_list, sorted(folder.glob("[!.]*"))))):
            first = max(found, key=lambda one: one.poses)
            if other := next((one for one in found if _in_plain(one) != _in_plain(first)), None):
                raise InputError(
                    f"{first.source} and {other.source} name the classes differently; "
                    f"copy the right one into {labels}, as the only one there"
                )
            return first
    return _YoloList({})


def _read_yolo_list(path: Path) -> _YoloList | None:
    with _reading(path, "YOLO"):
        if path.name.lower() == "classes.txt" or path.suffix.lower() in (".names", ".labels"):
            return _YoloList(dict(enumerate(_text(path).strip().splitlines())), path)
        if path.suffix.lower() in (".yaml", ".yml") and "names" in _text(path, "replace"):
            content = read_yaml(path, as_typed=True)
            if isinstance(content, dict) and isinstance(names := content.get("names"), (list, dict)):
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return _YoloList({int(i): str(name) for i, name in numbered}, path, "kpt_shape" in content)
    return None


def _in_plain(listed: _YoloList) -> dict[int, str]:
    return {number: plain(name) for number, name in listed.names.items()}


def _pair(pictures: list[Path], files: list[Path]) -> dict[Path, Path]:
    """Each picture that has one, with the file of its name. Namesakes are told apart by their folders."""
    namesakes, claims = _by_stem(pictures), defaultdict(list)
    for path in files:
        if candidates := namesakes[path.stem.casefold()]:
            claims[_nearest(path, candidates)].append(path)
    pairs = {picture: _nearest(picture, claims[picture]) for picture in sorted(claims)}
    # val/7.jpg, which has no labels, must not get those of a train/7.jpg that is not among the pictures.
    firsts: dict[Path, Path] = {}
    for picture, path in pairs.items():
        first = firsts.setdefault(picture.parent, path)
        if _distance(picture, first) != _distance(picture, path):
            raise InputError(
                f"{picture.parent}: its pictures have labels in {first.parent} and in {path.parent}; "
                "choose one with --labels"
            )
    return pairs


def _distance(path: Path, other: Path) -> int:
    """How many folders' names are in the one's path and not in the other's."""
    return len(set(path.absolute().parent.parts) ^ set(other.absolute().parent.parts))


def _nearest(path: Path, candidates: list[Path]) -> Path:
    first, *others = sorted(candidates, key=lambda other: _distance(path, other))
    if others and _distance(path, others[0]) == _distance(path, first):
        raise InputError(
            f"{path}: could go with {first} or {others[0]}; "
            "name one folder of pictures as DATA, and its labels with --labels"
        )
    return first


def _by_stem(paths: Iterable[Path]) -> defaultdict[str, list[Path]]:
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[path.stem.casefold()].append(path)
    return namesakes


def _files(folder: Path) -> list[Path]:
    # A download cache links all files of equal content, such as empty labels, to one.
    return Walk(
        folder, lambda path: bool(path.suffix), "pictures or labels", counts_again=Path.is_file
    ).whole()


def _is_coco(path: Path) -> bool:
    with _reading(path, "COCO"):
        text = _text(path)
    return '"images"' in text and '"annotations"' in text and '"categories"' in text


def _check_boxes(boxes: NDArray) -> None:
    if len(boxes) > MAX_BOXES:
        raise ValueError(f"a picture has more than {MAX_BOXES:,} boxes")
    if not (np.abs(boxes) < 1e9).all():
        raise ValueError("a box is NaN, or far outside any picture")


def _bytes(path: Path) -> bytes:
    if is_stream(path):
        raise InputError(f"{path}: is a pipe or a device; save the labels to a file")
    return path.read_bytes()


def _text(path: Path, errors: str = "strict") -> str:
    """Windows programs may write a byte order mark, or UTF-16."""
    data = _bytes(path)
    return data.decode(json.detect_encoding(data), errors)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the file") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        SyntaxError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is not valid as {kind} labels ({cause}); export them again") from None
