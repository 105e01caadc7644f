"""What a run over files prints: progress, failures, JSON lines and the summary."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from detector.cli.console import counted, out, progress, say
from detector.jobs.batch import Batch, Step
from detector.jobs.plan import Item

_LISTED_INPUTS = 20  # up to so many get a line each


class Report:
    def __init__(self, batch: Batch, as_json: bool) -> None:
        self._batch, self._as_json = batch, as_json
        self._found: Counter[str] = Counter()  # by name; in a video, a track counts once
        self._counts: Counter[str] = Counter()  # photos, videos, frames, tracks, sightings, resumed and failed inputs
        self._min_sizes: set[tuple[float, ...]] = set()

    def run(self) -> bool:
        """Run the batch. Returns whether every input went well."""
        batch, started = self._batch, time.perf_counter()
        try:
            with batch:
                try:
                    with progress("Detecting", batch.plan.total, "files") as advance:
                        for item, steps in batch:
                            self._follow(item, steps)
                            advance()
                finally:
                    self._warn_of_unblurred()
        except KeyboardInterrupt:
            kept = f" {batch.partial} holds the video so far." if batch.partial else ""
            say(f"Interrupted.{kept}{' Add --resume to the same command to finish.' if batch.folders else ''}")
            raise
        if batch.plan.total != 1 or self._counts["photo"] or self._counts["video"]:  # else its error says it all
            for line in self._summary(time.perf_counter() - started):
                (say if self._as_json else out)(line)
        return not self._counts["failed"]

    def _follow(self, item: Item, steps: Iterator[Step]) -> None:
        found: Counter[str] = Counter()
        tracks, frames, failed, resumed = set(), 0, False, False
        with ExitStack() as stack:
            advance = None
            for step in steps:
                record, resumed = step.record, step.resumed
                if self._as_json:
                    out(json.dumps(record))
                if "error" in record:
                    say(f"{item.source}: {record['error']}")
                    failed = True
                if "detections" not in record:
                    continue
                frames += 1
                self._counts["sighted"] += step.sighted
                for detection in record["detections"]:
                    if (track := detection.get("track_id")) is None or track not in tracks:
                        found[detection["name"]] += 1
                    if track is not None:
                        tracks.add(track)
                if item.is_video:
                    advance = advance or stack.enter_context(progress(item.path.name, step.frames, "frames"))
                    advance()
                if frames == 1:
                    self._min_sizes.add(self._batch.detector.min_sizes(record["width"], record["height"]))
        self._found += found
        self._counts.update(failed=failed, resumed=resumed, track=len(tracks))
        if frames:
            self._counts.update({"video": 1, "frame": frames} if item.is_video else {"photo": 1})
            if not self._as_json and 1 < self._batch.plan.total <= _LISTED_INPUTS:
                length = f" in {counted(frames, 'frame')}" if item.is_video else ""
                out(f"{item.source}: {self._objects(found)}{length}")

    def _objects(self, found: Counter[str]) -> str:
        return ", ".join(counted(found[name], name) for name in dict.fromkeys(self._batch.detector.names))

    def _summary(self, seconds: float) -> Iterator[str]:
        counts, outputs, detector = self._counts, self._batch.outputs, self._batch.detector
        inputs = [counted(counts["photo"], "photo")] if counts["photo"] or not counts["video"] else []
        if counts["video"]:
            inputs.append(f"{counted(counts['video'], 'video')} of {counted(counts['frame'], 'frame')}")
        yield f"Found {self._objects(self._found)} in {' and '.join(inputs)} ({seconds:.1f} s)."
        if counts["video"] and outputs.track:
            yield f"Video has {counted(counts['track'], 'distinct track')}, each counted once."
        elif counts["video"] and self._found:
            yield "Without tracking, each frame's boxes count anew."
        if counts["resumed"]:
            yield f"An earlier run had finished {counted(counts['resumed'], 'file')}."
        if counts["failed"]:
            yield f"{counted(counts['failed'], 'file')} failed{', and may NOT be blurred' if outputs.blur else ''}."
        if any(sizes != detector.min_sizes(1, 1) for sizes in self._min_sizes):
            spans = (
                _span(sizes) + f" for {name}" for name, *sizes in zip(detector.names, *self._min_sizes, strict=True)
            )
            yield f"Minimum size, set by the photo's size: {', '.join(spans)}. Lower --min-size to find smaller ones."
        if outputs.blur and (counts["photo"] or counts["video"]):
            if self._found:
                done = "They are blurred in the other files" if counts["failed"] else "They are blurred"
            else:
                done = "Only detections too brief to count are blurred" if counts["sighted"] else "NOTHING is blurred"
            yield f"{done}. No detector finds every one: look through the pictures before you share them."
        if counts["photo"] or counts["video"]:
            for kind, place in reversed(outputs.folders().items()):
                if kind == "pictures" and self._batch.plan.total == 1:
                    if not counts["failed"]:
                        (item,) = self._batch.plan
                        yield f"{'Video' if item.is_video else 'Picture'}: {place / item.picture}"
                else:
                    yield f"Results: {outputs.results}" if kind == "results" else f"{kind.capitalize()}: {place}/"

    def _warn_of_unblurred(self) -> None:
        """Whoever blurs is about to share the folder, and must know what else is in it."""
        folder = self._batch.folders.get("pictures")
        if not (folder and self._batch.outputs.blur):
            return
        exact = self._batch.outputs.picture_name  # then only that file is about to be shared
        names = (name for name in folder.ledger.exposed() if exact in (None, name))
        if first := next(names, None):
            others = counted(1 + sum(1 for _ in names), "file")
            say(f"Warning: {folder.root} still holds {others} from earlier runs, NOT blurred, such as {first}.")


def _span(sizes: list[float]) -> str:
    return f"{min(sizes):.0f} px" if min(sizes) == max(sizes) else f"{min(sizes):.0f} to {max(sizes):.0f} px"
