"""The driving screen on SDL's dummy display, moved on tick by tick, with SDL's virtual devices."""

import ctypes
from pathlib import Path

import pygame
from pygame._sdl2 import controller

from p3o_datasets import open_store
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.profiles import Profile
from p3o_recorder.notices import Notices
from p3o_recorder.options import DriveOptions
from p3o_recorder.recording.pacing import StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.recording.session import Phase
from p3o_recorder.screens.drive import DriveScreen
from p3o_recorder.ui.app import App
from p3o_recorder.ui.canvas import Canvas
from p3o_teleop.envs.target import load_target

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


class Rig:
    def __init__(self, store, link=None, **options):
        self.store, self.window, self.stop = store, UnseenWindow(), StopSignal()
        self.controls = Controls(Notices(), Profile())
        self.app = App(self.window, self.controls, self.stop)
        options = DriveOptions(store=store, seed=0, **options)
        self.recorder = Recorder(options, load_target("env6"), link)
        self.session = self.recorder.session
        self.screen = DriveScreen(self.recorder, self.controls)
        self.app.show(self.screen)

    def tick(self, count=1):
        for _ in range(count):
            self.app.tick()

    def key(self, name, *, down=True, letter=None):
        """`name` is the key's place on QWERTY, and `letter` what the layout prints on it."""
        scancode = getattr(pygame, f"KSCAN_{name.upper()}")
        code = ord(letter) if letter else pygame.key.key_code(name)
        kind = pygame.KEYDOWN if down else pygame.KEYUP
        pygame.event.post(pygame.Event(kind, scancode=scancode, key=code, mod=0, unicode=""))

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
        self.recorder.close()
        return list(open_store(self.store))

    def close(self):
        self.recorder.close()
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
