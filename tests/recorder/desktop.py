"""A real X server of our own, and real key presses on it."""

import os
import shutil
import subprocess
import time

AVAILABLE = bool(shutil.which("Xvfb") and shutil.which("xdotool"))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


class Desktop:
    def __init__(self, screen="1280x720x24"):
        self._screen = screen

    def __enter__(self):
        command = ["Xvfb", "-displayfd", "1", "-screen", "0", self._screen, "-noreset"]
        self._server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        display = f":{int(self._server.stdout.readline())}"
        self.environment = os.environ | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11"}
        return self

    def __exit__(self, *_):
        self._server.terminate()
        self._server.communicate()

    def xdotool(self, *arguments):
        command = ["xdotool", *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout

    def focus_window(self):
        window = wait_until(lambda: self.xdotool("search", "--onlyvisible", "--class", "p3o"))
        self.xdotool("windowfocus", "--sync", window.split()[0])
