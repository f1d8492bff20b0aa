"""Opens the resizable window that every view draws into."""

import os
import sys

import pygame

from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas
from p3o_teleop.errors import BadInputError, P3OError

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
        pygame.display.set_caption(title)
        pygame.display.set_mode((theme.WIDTH * scale, theme.HEIGHT * scale), pygame.RESIZABLE)
        self.announce("Starting…")

    def announce(self, text: str) -> None:
        """Show one line while the program is busy. Events stay in the queue."""
        pygame.event.pump()
        canvas, (x, y) = self.canvas(), (theme.WIDTH / 2, theme.HEIGHT / 2)
        canvas.clear()
        canvas.text("P³O", (x, y - 40), 56, theme.ACCENT, bold=True, anchor="center")
        canvas.text(text, (x, y + 24), 16, theme.MUTED, anchor="center")
        self.show()

    def canvas(self) -> Canvas:
        """A canvas at the window's present size. Take a new one for each picture."""
        surface = pygame.display.get_surface()
        assert surface
        return Canvas(surface)

    def show(self) -> None:
        pygame.display.flip()

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        pygame.display.quit()
