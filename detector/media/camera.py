"""A local camera, through OpenCV. This is all of the code that is specific to cameras."""

import sys
from collections.abc import Generator
from pathlib import Path

import cv2
import numpy as np

from detector.errors import UsageError, VideoError

WANTED_SIZE = 1280, 720  # a camera that cannot gives its nearest


def camera_frames(number: str) -> Generator[np.ndarray, None, None]:
    """BGR frames, until the camera fails."""
    name = f"webcam:{number}"
    if not (number.isdecimal() and int(number) < 100):  # OpenCV reads the hundreds as a choice of driver
        raise UsageError(f"{name}: cameras are numbered from 0 to 99, as in webcam:1")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # each driver it tries would complain
    camera = cv2.VideoCapture(int(number))
    try:
        if not camera.isOpened():
            if sys.platform == "linux" and not Path(f"/dev/video{int(number)}").exists():
                raise VideoError(f"{name}: there is no such camera; plug one in, or try another number")
            raise VideoError(f"{name}: cannot open the camera; it is missing, in use, or not allowed to this program")
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # USB 2 carries raw 720p at only 10 fps
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, WANTED_SIZE[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, WANTED_SIZE[1])
        while (taken := camera.read())[0]:
            yield taken[1]
        raise VideoError(f"{name}: the camera gives no picture; another program may be using it")
    finally:
        camera.release()
