"""Run a plan: photos in parallel, results in order, and every output published by this thread alone."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from detector.errors import OutputError, UsageError, VideoError
from detector.jobs.cluster import on_cluster
from detector.jobs.journal import Journal, Written
from detector.jobs.outputs import Outputs
from detector.jobs.photo import Outcome, PhotoJob, Staged, crop_series
from detector.jobs.plan import Item, Plan
from detector.jobs.workers import local
from detector.media.folder import OutputFolder, TakenError
from detector.media.ledger import STATE
from detector.media.records import Record, failure, record
from detector.media.results import open_results
from detector.media.video import partial_name
from detector.media.yolo import open_index

if TYPE_CHECKING:
    from detector.detect import Detector


@dataclass(frozen=True)
class Step:
    """A photo is one step, a video one for each frame, and one more if it ends in a fault."""

    record: Record
    resumed: bool = False  # an earlier run did it
    frames: int | None = None  # how many the video promises
    sighted: bool = False  # a frame had raw detections, which --blur hides even if they never become tracks


class Batch:
    """Enter it, then iterate. The results file appears when the block ends well; the journal is kept either way."""

    def __init__(
        self,
        plan: Plan,
        detector: "Detector",
        outputs: Outputs,
        workers: int,
        cluster: str | None = None,
        resume: bool = False,
    ) -> None:
        self.plan, self.detector, self.outputs = plan, detector, outputs
        self._cores, self._cluster, self._resume = workers, cluster, resume
        self.folders: dict[str, OutputFolder] = {}
        self.partial: Path | None = None  # what an interrupted video left
        self._journal: Journal | None = None
        self._write: Callable[[Record], None] = lambda record: None
        self._index: Callable[[str, Path], None] = lambda labels, photo: None

    def __enter__(self) -> "Batch":
        with ExitStack() as stack:
            # A mistyped source must not replace earlier results with its one error.
            if self.plan.readable or (self.outputs.results and not self.outputs.results.exists()):
                self._open_outputs(stack)
            # With fewer photos than cores, each photo gets several.
            spread = 1 if self._cluster else max(self._cores // max(self.plan.readable, 1), 1)
            staging = {kind: folder.staging for kind, folder in self.folders.items()}
            self._job = PhotoJob(self.detector.replace(workers=spread), staging, self.outputs.blur)
            if self._cluster:
                self._workers = stack.enter_context(on_cluster(self._job, self._cluster))
            else:
                self._workers = stack.enter_context(local(self._job, self._cores, self.plan.readable))
            if self._journal and not self._resume:
                self._journal.forget(self.plan)
            self._steps = stack.enter_context(closing(self._run()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *fault: object) -> None:
        self._stack.__exit__(*fault)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[tuple[Item, Iterator[Step]]]:
        """Each input in order. Draw all its steps before asking for the next."""
        return self._steps

    def _open_outputs(self, stack: ExitStack) -> None:
        outputs, names = self.outputs, self.detector.names
        opened: dict[Path, OutputFolder] = {}
        for kind, root in outputs.folders().items():
            if root.resolve() not in opened:
                opened[root.resolve()] = stack.enter_context(OutputFolder(root, self.plan.is_input))
            self.folders[kind] = opened[root.resolve()]
        if not opened:
            return
        home = next(iter(opened))
        places = {kind: folder.root.resolve() for kind, folder in self.folders.items()}
        settings = repr((self.detector.fingerprint, names, places, outputs.picture_name, outputs.blur, outputs.track))
        journal = Journal(home / STATE / "journal.sqlite", outputs.results.name if outputs.results else "", settings)
        self._journal = stack.enter_context(closing(journal))
        if self._resume:
            journal.check_settings(self.plan)
        if outputs.pictures and outputs.picture_name:
            try:
                self.folders["pictures"].check(self.folders["pictures"].root / outputs.picture_name)
            except TakenError as error:
                raise UsageError(error) from None
        if outputs.results:
            folder = self.folders["results"]
            self._write = stack.enter_context(open_results(folder.root / outputs.results.name, names, folder))
        if outputs.labels:
            self._index = stack.enter_context(open_index(self.folders["labels"], names, self.plan.is_planned))

    def _run(self) -> Generator[tuple[Item, Iterator[Step]], None, None]:
        waiting: deque[tuple[Item, Generator[Step, None, None]]] = deque()
        for item in self.plan:
            waiting.append((item, self._begin(item)))
            if len(waiting) >= self._workers.backlog:
                yield from self._finish(*waiting.popleft())
        while waiting:
            yield from self._finish(*waiting.popleft())

    def _begin(self, item: Item) -> Generator[Step, None, None]:
        """A photo starts now. Anything else waits for its turn, when the steps are drawn."""
        if item.error:
            return (Step(failure(item.source, error)) for error in [item.error])
        if self._resume and self._journal and self._is_intact(item, self._journal):
            return (Step(result, resumed=True) for result, _ in self._journal.entries(item))
        return self._video(item) if item.is_video else self._photo(item, self._workers.start(item))

    def _finish(self, item: Item, steps: Generator[Step, None, None]) -> Iterator[tuple[Item, Iterator[Step]]]:
        def saved(step: Step) -> Step:
            self._write(step.record)
            if not item.is_video and "detections" in step.record:
                self._index(f"{item.stem}.txt", item.path)
            return step

        with closing(steps):
            yield item, map(saved, steps)

    def _is_intact(self, item: Item, journal: Journal) -> bool:
        """Finished, and no output has been deleted since, or replaced by another run."""
        return journal.is_finished(item) and all(
            self.folders[kind].ledger.digest(name) in (digest, None) and (self.folders[kind].root / name).exists()
            for _, written in journal.entries(item)
            for kind, name, digest in written
        )

    def _photo(self, item: Item, wait: Callable[[], Outcome]) -> Generator[Step, None, None]:
        outcome = wait()
        result = outcome.record
        if "detections" in result:
            written = self._publish(item.stem, result, outcome.files)
            if self._journal and "error" not in result:
                self._journal.add(item, result, written)
                self._journal.finish(item)
        yield Step(result)

    def _video(self, item: Item) -> Generator[Step, None, None]:
        from detector.jobs.video import process_video

        folder, last, whole = self.folders.get("pictures"), None, True
        staged = folder.stage() if folder else None
        frames = process_video(
            item.path,
            self.detector,
            output=staged,
            track=self.outputs.track,
            blur=self.outputs.blur,
            workers=self._cores,
        )
        try:
            if folder:
                folder.check(folder.root / item.picture)  # now, and not after an hour of encoding
            try:
                for frame in frames:
                    stem, found = f"{item.stem}-{frame.frame:06d}", frame.detections
                    result = record(item.source, frame.width, frame.height, found, frame.frame, frame.time)
                    files = [*self._job.labels(stem, found, frame.width, frame.height)]
                    files += self._job.crops(stem, found, frame.pixels)
                    last = result, self._publish(stem, result, files)
                    whole &= "error" not in result
                    if self._journal:
                        self._journal.add(item, *last)
                    yield Step(result, frames=frame.total, sighted=len(frame.raw) > 0)
            finally:
                frames.close()
                video = self._publish_video(item, folder, staged) if folder and staged else []
        except (VideoError, TakenError) as error:
            yield Step(failure(item.source, str(error).removeprefix(f"{item.path}: ")))
            return
        except OutputError as error:
            raise OutputError(str(error).replace(str(staged), item.picture) if staged else error) from error
        if self._journal and last and whole:
            self._journal.add(item, last[0], last[1] + video)
            self._journal.finish(item)

    def _publish_video(self, item: Item, folder: OutputFolder, staged: Path) -> Written:
        target, exposed = folder.root / item.picture, not self.outputs.blur
        if partial_name(staged).exists():
            with suppress(OutputError):
                folder.publish(partial_name(staged), partial_name(target), exposed)
                self.partial = partial_name(target)
        if not staged.exists():
            return []
        digest = folder.publish(staged, target, exposed)
        if not self.plan.is_planned(partial_name(Path(item.picture)).as_posix()):
            folder.withdraw(partial_name(target))
        return [("pictures", item.picture, digest)]

    def _publish(self, stem: str, result: Record, files: Iterable[Staged]) -> Written:
        """A name that is taken becomes the error of `result`, and the other outputs are still written."""
        written = []
        for file in files:
            folder = self.folders[file.kind]
            exposed = file.kind != "labels" and not self.outputs.blur
            try:
                written.append((file.kind, file.name, folder.publish(file.path, folder.root / file.name, exposed)))
            except TakenError as error:
                result.setdefault("error", str(error))
        if crops := self.folders.get("crops"):  # an earlier run may have found more
            fresh = {name for kind, name, _ in written if kind == "crops"}
            for class_name in self.detector.names:
                for name in (f"{crop_series(class_name, stem)}{number}.jpg" for number in count(1)):
                    if name not in fresh and (self.plan.is_planned(name) or not crops.withdraw(crops.root / name)):
                        break
        return written
