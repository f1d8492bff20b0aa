"""Pausing, restarting and redirecting the trainer from the window."""

import time
from itertools import pairwise

from p3o_recorder.controls.intents import Intent
from p3o_recorder.link import Link
from p3o_recorder.notices import Notices
from p3o_recorder.screen import Offer
from p3o_teleop.protocol.messages import DEFAULT_METHOD, State

CONFIRM_SECONDS = 8


class TrainerKeys:
    def __init__(self, link: Link, notices: Notices) -> None:
        self._link, self._notices = link, notices
        self._restart_asked = -float("inf")

    def offers(self, *, hinted: bool) -> dict[Intent, Offer]:
        link, status = self._link, self._link.status
        offers = {}
        if status.state in (State.PAUSED, State.FAILED, State.GONE):
            offers[Intent.PAUSE_TRAINING] = Offer("Resume training", link.resume, "resume training")
        elif status.method:
            offers[Intent.PAUSE_TRAINING] = Offer("Pause training", link.pause, "pause training")
        if status.method:
            offers[Intent.RESTART_TRAINING] = Offer("Restart training", self._restart, "restart")
            method = dict(pairwise(status.methods)).get(status.method, DEFAULT_METHOD)
            offers[Intent.NEXT_METHOD] = Offer(
                f"Switch the method to {method}",
                lambda: self._switch(method),
                f"switch to {method}",
            )
        return offers if hinted else {key: each._replace(hint="") for key, each in offers.items()}

    def _restart(self) -> None:
        if time.monotonic() - self._restart_asked > CONFIRM_SECONDS:
            self._restart_asked = time.monotonic()
            self._notices.warn("Ask once more to restart training from nothing. The laps are kept.")
        else:
            self._restart_asked = -float("inf")
            self._link.restart()
            self._notices.tell("Training starts again in a new run. The old run stays on disk.")

    def _switch(self, method: str) -> None:
        self._link.switch_method(method)
        self._notices.tell(f"Switching to {method}. Each method keeps its own run.")
