"""The screen on which a person chooses a variant."""

from functools import partial

from p3o_recorder.canvas import Canvas, Point
from p3o_recorder.controls.intents import Intent
from p3o_recorder.notices import Notices
from p3o_recorder.screen import Offer, Screen
from p3o_recorder.views import chrome, gallery
from p3o_teleop.variants import BUILT_IN, Variant


class Picker(Screen):
    def __init__(self, notices: Notices, preselected: str) -> None:
        self._notices = notices
        self._variants = list(BUILT_IN.values())
        self._index = list(BUILT_IN).index(preselected)

    @property
    def choice(self) -> Variant:
        return self._variants[self._index]

    def offers(self) -> dict[Intent, Offer]:
        steps = {
            Intent.LEFT: -1,
            Intent.RIGHT: 1,
            Intent.UP: -gallery.COLUMNS,
            Intent.DOWN: gallery.COLUMNS,
        }
        offers = {intent: Offer("", partial(self._move, step)) for intent, step in steps.items()}
        purpose = f"Drive in {self.choice.name}"
        return offers | {Intent.CONFIRM: Offer(purpose, self._choose, purpose.lower())}

    def click(self, point: Point) -> None:
        for index in range(len(self._variants)):
            if gallery.card(index).collidepoint(point):
                self._index = index
                self._choose()

    def draw(self, canvas: Canvas) -> None:
        chrome.draw_header(canvas, "Choose a variant")
        advice = chrome.Line(
            "The agent learned to drive in env0, and another look can throw it. "
            "Choose one with the arrows, and teach it there."
        )
        chrome.draw_banner(canvas, chrome.notice_line(self._notices) or advice)
        gallery.draw_gallery(canvas, self._variants, self._index)

    def _move(self, step: int) -> None:
        if 0 <= self._index + step < len(self._variants):
            self._index += step

    def _choose(self) -> None:
        self.done = True
