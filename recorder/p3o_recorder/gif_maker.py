"""Offers to save what a screen has just shown, and saves it on another thread."""

import threading
from datetime import datetime
from pathlib import Path

from p3o_recorder.controls.intents import Intent
from p3o_recorder.notices import Notices
from p3o_recorder.reel import REEL_SECONDS, Reel, Shot, save_reel
from p3o_recorder.screen import Offer
from p3o_teleop.errors import P3OError
from p3o_teleop.utils.files import DATA_HOME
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
