"""Train a model, from labelled photos to a calibrated result."""

from dataclasses import asdict

from detector.model import Model
from detector.training.calibration import calibrated
from detector.training.corpus import Corpus
from detector.training.first_fit import fit_first_look
from detector.training.patches import collect_positives
from detector.training.plan import Plan
from detector.training.scenes import Scenes
from detector.training.second_fit import fit_second_look
from detector.training.workshop import Progress, silent, workshop


def train(corpus: Corpus, plan: Plan, workers: int | None = None, progress: Progress = silent) -> Model:
    """The same corpus and plan give the same model on one kind of CPU, with any number of workers."""
    with workshop(plan.seed, workers, progress) as shop:
        scenes = Scenes(corpus.training, plan.mirror)
        positives = collect_positives(plan, corpus.training, shop)
        first = fit_first_look(plan, positives, scenes, shop)
        second = fit_second_look(plan, first, positives, scenes, shop)
        recipe = {"cone": "polyhedral", "photos": len(corpus.training), "boxes": len(positives.patches), **asdict(plan)}
        model = Model(plan.name, plan.window, first, second, iou=plan.iou, recipe=recipe)
        return calibrated(model, plan, corpus.held_back, shop)
