"""The files of a data set, and which photo a label file means."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from detector.errors import DataError
from detector.image import PHOTO_SUFFIXES
from detector.training.labels.entries import is_split, split_of

PHOTO_FOLDERS = ("images", "JPEGImages")  # what the labelling tools call them


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def normal(path: Path) -> Path:
    """The path without `.` and `..` steps. Links stay, because data sets are often made of them."""
    return Path(os.path.normpath(path))


def written(name: object) -> Path:
    """A path as a label file spells it, perhaps on Windows."""
    return Path(str(name).strip().replace("\\", "/"))


def twin_of(folder: Path, old: str, new: str) -> Path:
    """The folder with its last step called `old` renamed: YOLO keeps `labels/x` beside `images/x`."""
    parts = list(folder.parts)
    if old in parts:
        parts[-1 - parts[::-1].index(old)] = new
    return Path(*parts)


class Folder:
    """A folder of labels, photos or both. It is listed once, and only when something needs that."""

    def __init__(self, root: Path) -> None:
        self.root = normal(root.absolute())
        self._places: dict[Path, dict[str, list[Path]]] = {}

    @cached_property
    def files(self) -> list[Path]:
        """All files below the root in a stable order, but for hidden ones."""
        files, seen = [], {self.root.resolve(), *self.root.resolve().parents}
        for parent, folders, names in os.walk(self.root, followlinks=True):
            fresh = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
            folders[:] = [name for target, name in fresh.items() if target not in seen]
            seen.update(fresh)
            files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        return files

    @cached_property
    def photos(self) -> list[Path]:
        return list(filter(is_photo, self.files))

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes and path.is_file()]

    @cached_property
    def home(self) -> "Folder":
        """Where the photos lie: here, or around a folder of labels alone, such as `labels/train`."""
        if self.photos:
            return self
        return Folder((self.root.parent if is_split(self.root.name) else self.root).parent)

    def photo_named(self, name: object, source: Path) -> Path:
        """The photo that the label file `source` calls `name`. The name may be a path on another machine."""
        wanted = written(name)
        for base in (source.parent, source.parent / "images"):
            if os.path.isfile(base / wanted):  # noqa: PTH113 (Path.is_file raises on an over-long name)
                return normal(base / wanted)
        namesakes = [path for path in self._with_stem(wanted.stem) if path.name.lower() == wanted.name.lower()]
        if photo := self._nearest(namesakes, wanted, source):
            return photo
        raise DataError(f"{source}: its photo {name} is missing; put it in {self.home.root} or remove its labels")

    def photo_beside(self, source: Path) -> Path | None:
        """The photo that shares its name with a one-photo label file: `a.jpg` for `a.txt` or `a.jpg.txt`."""
        for place in (source.parent, twin_of(source.parent, "labels", "images")):
            if photos := self._stems_in(place).get(source.stem.lower()):
                return self._nearest(photos, source, source)
        return self._nearest(self._with_stem(source.stem), source, source)

    def _with_stem(self, stem: str) -> list[Path]:
        return self.home._by_stem.get(stem.lower(), [])

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        return _indexed(self.photos)

    def _stems_in(self, place: Path) -> dict[str, list[Path]]:
        if place not in self._places:
            self._places[place] = _indexed(sorted(filter(is_photo, place.glob("[!.]*"))))
        return self._places[place]

    def _nearest(self, photos: list[Path], wanted: Path, source: Path) -> Path | None:
        """Of photos with the right name, the one whose folders fit best. One of another split never does."""
        if not photos:
            return None
        split = split_of(source.parent if wanted == source else source, self.home.root)  # a photo's name is no split
        photos = [p for p in photos if not split or split_of(p.parent, self.home.root) in (split, None)]
        if len(photos) < 2:
            return photos[0] if photos else None

        def fit(photo: Path) -> tuple[int, ...]:
            return (
                _shared(photo.parent.parts[::-1], wanted.parent.parts[::-1]),
                _shared(photo.parts, source.parts),
                split_of(photo.parent, self.home.root) == split,
                any(part in PHOTO_FOLDERS for part in photo.parts),
                -len(photo.parts),
                photo.stem == wanted.stem,
            )

        best, second = sorted(photos, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise DataError(f"{source}: it could label {best} or {second}; rename or remove one of them")
        return best


def _indexed(photos: list[Path]) -> dict[str, list[Path]]:
    """The photos by their names in lower case, with and without the extension."""
    index = defaultdict(list)
    for photo in photos:
        index[photo.stem.lower()].append(photo)
        index[photo.name.lower()].append(photo)
    return index


def _shared(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """How many leading parts are equal."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
