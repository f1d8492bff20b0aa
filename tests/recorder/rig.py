"""The application on SDL's dummy display, moved on tick by tick, with SDL's virtual devices."""

import ctypes
from contextlib import ExitStack
from pathlib import Path

import pygame
from pygame._sdl2 import controller

from p3o_datasets import open_store
from p3o_recorder.application import Application
from p3o_recorder.options import DriveOptions
from p3o_recorder.recording.pacing import StopSignal
from p3o_recorder.recording.session import Phase
from p3o_recorder.ui.canvas import Canvas
from tests.recorder.desktop import wait_until

RELEASED, PRESSED = -32768, 32767
"""A trigger's raw range."""


class UnseenWindow:
    def __init__(self):
        pygame.display.init()
        self.surface = pygame.display.set_mode((1280, 720))

    def canvas(self):
        return Canvas(self.surface)

    def show(self):
        pass

    def wait_for(self, work, message):
        return work()


class Rig:
    def __init__(self, store, link=None, tab="Drive", **options):
        self.store, self.window, self.stop = store, UnseenWindow(), StopSignal()
        self.resources = ExitStack()
        options = DriveOptions(
            store=store, seed=0, trainer="embedded" if link else "none", **options
        )
        self.app = Application(self.window, self.stop, self.resources, options, link)
        self.controls = self.app.controls
        self.app.open(tab)

    @property
    def session(self):
        return self.app.recorder.session

    @property
    def notice(self):
        return notice.text if (notice := self.controls.notices.current) else ""

    def send(self, kind, **fields):
        pygame.event.post(pygame.Event(kind, fields))
        self.tick()

    def click(self, point):
        self.app.draw()
        self.send(pygame.MOUSEBUTTONDOWN, button=1, pos=point)

    def refresh(self):
        """Wait until the window has seen everything that was recorded."""
        wait_until(lambda: not (self.app.recorder and self.session.writer.saving))
        self.app.store.wait()
        self.app.store.poll()
        self.app.store.wait()

    def tick(self, count=1):
        for _ in range(count):
            self.app.tick()

    def key(self, name, *, down=True, letter=None, mod=0):
        """`name` is the key's place on QWERTY, and `letter` what the layout prints on it."""
        scancode = getattr(pygame, f"KSCAN_{name.upper()}")
        code = ord(letter) if letter else pygame.key.key_code(name)
        kind = pygame.KEYDOWN if down else pygame.KEYUP
        pygame.event.post(pygame.Event(kind, scancode=scancode, key=code, mod=mod, unicode=""))

    def tap(self, name, **how):
        """Down and up again within one tick."""
        self.key(name, **how)
        self.key(name, down=False, **how)
        self.tick()

    def count_down(self):
        assert self.session.phase is Phase.COUNTDOWN
        while self.session.phase is Phase.COUNTDOWN:
            self.tick()

    def drive(self, frames):
        self.tap("return")
        self.count_down()
        self.tick(frames)

    def episodes(self):
        """End as a closed window does, and read the store."""
        self.resources.close()
        return list(open_store(self.store))

    def close(self):
        self.resources.close()
        controller.quit()
        pygame.joystick.quit()
        pygame.display.quit()


def _sdl():
    """The copy of SDL that pygame loaded."""
    package = Path(pygame.__file__).parent
    patterns = "../pygame_ce.libs/libSDL2-2*", ".dylibs/libSDL2-2*", "SDL2.dll"
    sdl = ctypes.CDLL(str(next(path for each in patterns for path in package.glob(each))))
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    return sdl


class VirtualDevice:
    """A standard pad, or else a device with six axes that SDL knows nothing about."""

    A, B, X, Y, BACK, START = 0, 1, 2, 3, 4, 6
    STICK, LEFT_TRIGGER, RIGHT_TRIGGER = 0, 4, 5

    def __init__(self, *, standard):
        self._sdl = _sdl()
        self._index = self._sdl.SDL_JoystickAttachVirtual(int(standard), 6, 15, 0)
        self._handle = ctypes.c_void_p(self._sdl.SDL_JoystickOpen(self._index))

    def axis(self, index, value):
        self._sdl.SDL_JoystickSetVirtualAxis(self._handle, index, ctypes.c_int16(value))

    def click(self, button, rig):
        for state in (1, 0):
            self._sdl.SDL_JoystickSetVirtualButton(self._handle, button, state)
            rig.tick()

    def unplug(self):
        self._sdl.SDL_JoystickDetachVirtual(self._index)
