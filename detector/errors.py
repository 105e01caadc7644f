"""Errors meant for people. A message is one line that names the file, the cause and the cure."""


class DetectError(Exception):
    """Something about the input is wrong, and the message says what."""


class UsageError(DetectError, ValueError):
    """A setting or argument makes no sense."""


class ImageError(DetectError, ValueError):
    """A photo or array cannot be read."""


class VideoError(DetectError):
    """A video, camera or stream cannot be read or written."""


class ModelError(DetectError):
    """A model file is missing, damaged, foreign or too new."""


class DataError(DetectError):
    """Labelled data cannot be used."""


class OutputError(DetectError):
    """A result cannot be written, or would replace something that is not ours."""
