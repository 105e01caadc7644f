"""Train a model, from labelled photos to a calibrated result."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from detector.errors import DataError
from detector.image import decode
from detector.model import Model
from detector.training.calibration import calibrated
from detector.training.collage import collaged
from detector.training.corpus import Corpus, fully_labelled, split
from detector.training.dataset import Dataset, Photo
from detector.training.first_fit import fit_first_look
from detector.training.patches import collect_positives
from detector.training.plan import Plan, plan_for, scanned_pixels
from detector.training.scenes import Scenes
from detector.training.second_fit import fit_second_look
from detector.training.workshop import Progress, Workshop, silent, workshop

MIN_PHOTOS = 5


def train(corpus: Corpus, plan: Plan, workers: int | None = None, progress: Progress = silent) -> Model:
    """The same corpus and plan give the same model on one kind of CPU, with any number of workers."""
    with workshop(plan.seed, workers, progress) as shop:
        scenes = Scenes(corpus.training, plan.mirror)
        _check_photos(corpus, shop)
        positives = collect_positives(plan, corpus.training, shop)
        first = fit_first_look(plan, positives, scenes, shop)
        second = fit_second_look(plan, first, positives, scenes, shop)
        counts = {"photos": len(corpus.training), "boxes": len(positives.patches), "too_small": positives.too_small}
        model = Model(
            plan.name,
            plan.window,
            first,
            second,
            iou=plan.iou,
            shortest=plan.shortest,
            scanned_pixels=scanned_pixels(corpus, plan),
            recipe={"cone": "polyhedral", **counts, **asdict(plan)},
        )
        return calibrated(model, plan, corpus.held_back, shop)


def _check_photos(corpus: Corpus, shop: Workshop) -> None:
    """Decode the photos that are not read at the start anyway, so that a damaged one does not waste the whole run."""
    later = [*corpus.held_back, *(photo for photo in corpus.training if not len(photo.boxes))]
    with shop.progress("Checking the photos", len(later), "photos") as advance:
        for _ in shop.each(lambda photo: decode(photo.path, lambda *_: 8).width, later):
            advance()


def train_on(
    dataset: Dataset,
    backgrounds: Sequence[Photo] = (),
    cone: str = "polyhedral",
    workers: int | None = None,
    progress: Progress = silent,
    **chosen: Any,
) -> Model:
    """Hold back a split, plan a run that suits the data, and train. `chosen` sets fields of the `Plan`."""
    seed = chosen.get("seed", 0)
    labelled = [photo for photo in dataset.photos if len(photo.boxes)]
    if len(labelled) < MIN_PHOTOS:
        kind = "crops" if dataset.crops else "photos with a box"
        raise DataError(
            f"training needs at least {MIN_PHOTOS} {kind}, and there are {len(labelled)}; 30 or more is best"
        )
    corpus, scenes = split(dataset.photos, seed), split(backgrounds, seed)
    plan = plan_for(corpus, **{"name": dataset.name, **({"margin": 0.0} if dataset.crops else {}), **chosen})
    if cone != "polyhedral":
        from detector.training.one_class import train_one_class

        return train_one_class(corpus, plan, cone, workers, progress)
    if not any(len(photo.boxes) and fully_labelled(photo) for photo in corpus.held_back):
        raise DataError("ignored regions cover the photos, so none can calibrate the model; add fully labelled photos")
    if not dataset.crops:
        return train(corpus + scenes, plan, workers, progress)
    if not backgrounds:
        raise DataError(
            "crops show no background to learn from; add --negatives FOLDER with photos that lack the object,"
            " or learn from the crops alone with --cone covering"
        )
    with TemporaryDirectory(prefix="detect-") as folder:
        model = train(collaged(corpus, scenes, plan, Path(folder)), plan, workers, progress)
    return replace(model, recipe=model.recipe | {"crops": len(corpus.training)})
