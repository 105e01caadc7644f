"""What a run is asked to write, and where."""

from dataclasses import dataclass
from pathlib import Path

from detector.media.results import check_results_name


@dataclass(frozen=True)
class Outputs:
    pictures: Path | None = None  # a folder
    picture_name: str | None = None  # the exact name in that folder, for a single source
    labels: Path | None = None
    crops: Path | None = None
    results: Path | None = None  # a file
    blur: bool = False
    track: bool = True

    def __post_init__(self) -> None:
        if self.results:
            check_results_name(self.results)

    def folders(self) -> dict[str, Path]:
        """The folders written to, by kind of output. The first one keeps the run's journal."""
        places = {
            "results": self.results and self.results.parent,
            "labels": self.labels,
            "crops": self.crops,
            "pictures": self.pictures,
        }
        return {kind: place for kind, place in places.items() if place is not None}
