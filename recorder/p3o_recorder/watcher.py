"""The screen of `p3o watch`, and what the driving screen shares with it."""

import threading
from datetime import datetime
from pathlib import Path

from p3o_recorder.canvas import Canvas
from p3o_recorder.controls.intents import Intent
from p3o_recorder.link import Link
from p3o_recorder.notices import Notices
from p3o_recorder.reel import REEL_SECONDS, Reel, Shot, save_reel, shots_of
from p3o_recorder.shell import Offer, Screen
from p3o_recorder.views import chrome, comparison
from p3o_teleop.errors import P3OError
from p3o_teleop.files import DATA_HOME
from p3o_teleop.variants import Variant


class GifMaker:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self.reel = Reel()

    def offers(self, variant: Variant | None, hint: str = "") -> dict[Intent, Offer]:
        if not (variant and self.reel.rows):
            return {}
        purpose = f"Save the last {REEL_SECONDS} seconds as a GIF"
        return {Intent.SAVE_GIF: Offer(purpose, lambda: self._start(variant), hint)}

    def _start(self, variant: Variant) -> None:
        path = DATA_HOME / "gifs" / f"{datetime.now():%Y-%m-%d-%H%M%S}.gif"
        self._notices.tell(f"Saving {path}…")
        threading.Thread(target=self._save, args=(path, variant, list(self.reel.rows))).start()

    def _save(self, path: Path, variant: Variant, rows: list[tuple[Shot, ...]]) -> None:
        try:
            save_reel(path, variant, rows)
        except (OSError, P3OError) as error:
            self._notices.warn(f"Could not save the GIF: {error}")
        else:
            self._notices.tell(f"Saved {path}")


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
