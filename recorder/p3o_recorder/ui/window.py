"""Opens the resizable window that every screen draws into."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import pygame

from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas
from p3o_teleop.errors import BadInputError, P3OError

Result = TypeVar("Result")
_UNSEEN_DRIVERS = ("dummy", "offscreen", "evdev")


def has_display() -> bool:
    """Whether a person could see a window. With no screen, SDL falls back to an unseen one."""
    if not getattr(pygame, "IS_CE", False):
        raise P3OError(
            "pygame is installed over pygame-ce; run "
            "`pip uninstall -y pygame && pip install --force-reinstall pygame-ce`"
        )
    os.environ["SDL_VIDEO_X11_WMCLASS"] = "p3o"
    if sys.platform == "linux" and "WAYLAND_DISPLAY" not in os.environ:
        # Left to try Wayland as well, SDL would have it complain on stderr.
        os.environ.setdefault("SDL_VIDEODRIVER", "x11")
    try:
        pygame.display.init()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in _UNSEEN_DRIVERS


class Window:
    """Use as a context manager. `fix` tells someone with no display what to do instead."""

    def __init__(self, title: str, fix: str) -> None:
        if not has_display():
            raise BadInputError(f"there is no display to open a window on; {fix}")
        if pygame.display.get_driver() == "x11":
            # X11 shows a surface directly. Going through OpenGL with no GPU behind it costs
            # 3 ms a picture and 100 MB.
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        desktop_width, desktop_height = pygame.display.get_desktop_sizes()[0]
        fit = min(desktop_width / theme.WIDTH, desktop_height / theme.HEIGHT)
        scale = max(min(fit, 1), 0.7 * fit)
        # After `display.set_mode`, every new surface would take the display's depth, and neither
        # the canvas nor CarRacing can draw in 16 bits.
        size = theme.WIDTH * scale, theme.HEIGHT * scale
        self._window = pygame.Window(title, size, resizable=True)
        self._surface = pygame.Surface((0, 0))
        self.announce("Starting…")

    def wait_for(self, work: Callable[[], Result], message: str) -> Result:
        """Do slow work on another thread, and show the message if it takes over a second."""
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(work)
            wait([result], timeout=1)
            while wait([result], timeout=0.1).not_done:
                self.announce(message)
            return result.result()

    def announce(self, text: str) -> None:
        """Show one line while the program is busy. Events stay in the queue."""
        pygame.event.pump()
        canvas, (x, y) = self.canvas(), (theme.WIDTH / 2, theme.HEIGHT / 2)
        canvas.clear()
        canvas.text("P³O", (x, y - 40), 56, theme.ACCENT, bold=True, anchor="center")
        canvas.text(text, (x, y + 24), 16, theme.MUTED, anchor="center")
        self.show()

    def canvas(self) -> Canvas:
        """Return a canvas of the window's current size. Take a new one for each picture."""
        shown = self._window.get_surface()
        if shown.get_bitsize() == 32:
            self._surface = shown
        elif self._surface.get_size() != shown.get_size():
            self._surface = pygame.Surface(shown.get_size(), depth=32)
        return Canvas(self._surface)

    def show(self) -> None:
        if (shown := self._window.get_surface()).get_bitsize() != 32:
            shown.blit(self._surface)
        self._window.flip()

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        self._window.destroy()
        pygame.display.quit()
