"""Read what labelling tools export: YOLO, COCO, Pascal VOC, imglab XML, or a folder of crops."""

from detector.training.labels.reading import read_backgrounds, read_dataset

__all__ = ["read_backgrounds", "read_dataset"]
