"""The window of live video, through pygame."""

import os
import sys
from typing import Literal, Self

import cv2
import numpy as np

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # its greeting would land among the JSON lines
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Ctrl-C and kill stay ours
import pygame

SCREEN_SHARE = 0.9  # of the desktop, at most, when the window opens
_KEYS: dict[int, Literal["quit", "snapshot"]] = {pygame.K_q: "quit", pygame.K_ESCAPE: "quit", pygame.K_s: "snapshot"}


def has_display() -> bool:
    """With no display, SDL does not fail: it opens a driver that draws nowhere."""
    if sys.platform == "linux" and "WAYLAND_DISPLAY" not in os.environ:
        os.environ.setdefault("SDL_VIDEODRIVER", "x11")  # or Wayland's library prints an error of its own
    try:
        pygame.display.init()
    except pygame.error:
        return False
    if pygame.display.get_driver() in ("offscreen", "dummy"):
        pygame.display.quit()
        return False
    return True


class Window:
    """A context manager, for the main thread only, once `has_display()`. It opens with the first picture."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._picture: np.ndarray | None = None

    def __enter__(self) -> Self:
        if pygame.display.get_driver() == "x11":  # SDL would go through OpenGL: 40 ms a frame where there is no GPU
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        pygame.font.init()
        self._font = pygame.font.Font(None, 24)
        return self

    def __exit__(self, *_: object) -> None:
        pygame.quit()

    def show(self, picture: np.ndarray, status: str) -> None:
        """Fit a BGR picture into the window, with a line of text over its lower left corner."""
        height, width = picture.shape[:2]
        if self._picture is None:
            desktop = pygame.display.get_desktop_sizes()[0]
            scale = min(SCREEN_SHARE * desktop[0] / width, SCREEN_SHARE * desktop[1] / height, 1)
            pygame.display.set_caption(self._title)
            pygame.display.set_mode((max(round(width * scale), 320), max(round(height * scale), 180)), pygame.RESIZABLE)
        self._picture = picture
        screen = pygame.display.get_surface()
        assert screen is not None
        place = pygame.Rect(0, 0, width, height).fit(screen.get_rect())
        if not place.width or not place.height:
            return
        if place.size != (width, height):
            picture = cv2.resize(picture, place.size)
        if place.size != screen.get_size():
            screen.fill("black")
        # Four bytes a pixel, as the screen has, make the blit a plain copy.
        surface = pygame.image.frombuffer(cv2.cvtColor(picture, cv2.COLOR_BGR2BGRA).data, place.size, "BGRA")
        surface.set_alpha(None)
        screen.blit(surface, place)
        text = self._font.render(f"  {status}  ", True, "white", "black")
        screen.blit(text, text.get_rect(bottomleft=screen.get_rect().bottomleft))
        pygame.display.flip()

    def requests(self) -> list[Literal["quit", "snapshot"]]:
        """What the user has asked for since the last call."""
        asked: list[Literal["quit", "snapshot"]] = []
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                asked.append("quit")
            elif event.type == pygame.KEYDOWN and event.key in _KEYS:
                asked.append(_KEYS[event.key])
        return asked
