"""The screen of `p3o watch`."""

from p3o_recorder.canvas import Canvas
from p3o_recorder.controls.intents import Intent
from p3o_recorder.gif_maker import GifMaker
from p3o_recorder.link import Link
from p3o_recorder.notices import Notices
from p3o_recorder.reel import shots_of
from p3o_recorder.screen import Offer, Screen
from p3o_recorder.views import chrome, comparison


class Watcher(Screen):
    def __init__(self, link: Link, notices: Notices) -> None:
        self._link, self._notices = link, notices
        self._gifs = GifMaker(notices)

    def offers(self) -> dict[Intent, Offer]:
        return self._gifs.offers(self._link.variant, "save a GIF")

    def tick(self) -> None:
        if preview := self._link.preview:
            self._gifs.reel.add(*shots_of(preview))

    def draw(self, canvas: Canvas) -> None:
        link = self._link
        chrome.draw_header(canvas, link.variant.name if link.variant else "")
        chrome.draw_trainer_state(canvas, link.status)
        line = chrome.notice_line(self._notices) or comparison.commentary(link)
        chrome.draw_banner(canvas, line)
        comparison.draw_comparison(canvas, link)
