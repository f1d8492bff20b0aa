"""Label edits with undo, and the other replay operations. Nothing here draws."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from p3o_datasets import DamagedError, Episode, Labels, Range
from p3o_datasets.formats.exporting import export_gif
from p3o_datasets.store import suggestions
from p3o_datasets.store.simulation import redraw
from p3o_recorder.background import Loader, StoreThread, save_in_background
from p3o_recorder.screens.replay.episode_list import ORDERS, EpisodeList, frame_range
from p3o_recorder.screens.replay.player import Player
from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.errors import P3OError
from p3o_teleop.variants import BUILT_IN, Variant


class Edit(NamedTuple):
    episode_id: str
    what: str
    before: Labels
    after: Labels


class UndoStack:
    def __init__(self, store: StoreThread) -> None:
        self._store = store
        self._done: list[Edit] = []
        self._undone: list[Edit] = []

    def do(self, episode_id: str, what: str, change: Callable[[Labels], Labels]) -> bool:
        """Save an edit, and return whether it changed anything."""
        before = Labels()

        def remembering(labels: Labels) -> Labels:
            nonlocal before
            before = labels
            return change(labels)

        after = self._store.edit_labels(episode_id, remembering)
        if after != before:
            self._done.append(Edit(episode_id, what, before, after))
            self._undone.clear()
        return after != before

    def undo(self) -> Edit:
        return self._reverse(self._done, self._undone, "undo")

    def redo(self) -> Edit:
        return self._reverse(self._undone, self._done, "redo")

    def _reverse(self, source: list[Edit], target: list[Edit], verb: str) -> Edit:
        if not source:
            raise P3OError(f"There is nothing to {verb}")
        edit = source[-1]

        def put_back(labels: Labels) -> Labels:
            if labels != edit.after:
                source[:] = [each for each in source if each.episode_id != edit.episode_id]
                raise P3OError(f"Cannot {verb}: these labels have since been changed elsewhere")
            return edit.before

        self._store.edit_labels(edit.episode_id, put_back)
        target.append(source.pop()._replace(before=edit.after, after=edit.before))
        return target[-1]


class Editor:
    """Labelling acts on the selected frames, or on the whole episode if none are selected.

    The methods may wait for the disk, so the window passes them to `run`.
    """

    def __init__(self, store: StoreThread) -> None:
        self.store, self.run, self.notices = store, store.run, store.notices
        self.episodes, self._history = EpisodeList(store), UndoStack(store)
        self.variant: Variant | None = None
        """The variant to redraw in, or None for each episode's own."""
        self._variants = [None, *BUILT_IN.values()]
        self._targets: list[Target] = []
        self._redrawn = Loader[Episode](1)
        self.show_pixels = False
        self.player: Player | None = None
        self.trouble = ""
        """Why the current episode cannot be opened."""
        self._background = ThreadPoolExecutor(1)
        store.on_change = self.relist
        self.run(self.relist)

    def close(self) -> None:
        self.store.close()
        self._background.shutdown()

    def start_at(self, episode: Episode | None, target: Target | None) -> None:
        """Open an episode, redrawn in a variant. Either may be left at its default."""
        self._targets, self.variant = [target] if target else [], target.variant if target else None
        self._variants = list(dict.fromkeys([*self._variants, self.variant]))
        self.episodes.in_bin = episode.labels.deleted if episode else not self.store.by_variant
        self.relist(follow=episode.id if episode else None)

    def relist(self, follow: str | None = None) -> None:
        self.episodes.update(follow)
        self.open_current()

    def go_to(self, row: int) -> None:
        self.episodes.go_to(row)
        self.open_current()

    def move(self, rows: int) -> None:
        self.go_to(self.episodes.cursor + rows)

    def next_order(self) -> None:
        names = list(ORDERS)
        self.episodes.order = names[(names.index(self.episodes.order) + 1) % len(names)]
        self.relist()

    def reverse_order(self) -> None:
        self.episodes.reverse = not self.episodes.reverse
        self.relist()

    def filter(self, query: str) -> None:
        self.episodes.query = query
        self.relist()

    def toggle_bin(self) -> None:
        self.episodes.in_bin = not self.episodes.in_bin
        self.relist()

    def toggle_pixels(self) -> None:
        self.show_pixels = not self.show_pixels

    def open_current(self) -> None:
        listed, old = self.episodes.current, self.player
        if listed and old and listed.id == old.episode.id:
            old.episode.labels = listed.labels
            return
        if old:
            old.analysis.cancel()
        try:
            speed = old.timeline.speed if old else 1
            self.player = Player(listed.copy(), speed, self._background) if listed else None
            self.trouble = ""
        except DamagedError as error:
            self.player, self.trouble = None, str(error)

    def tag(self, tag: str) -> None:
        span = self._open().timeline.selection
        if not tag.strip():
            return
        if span:
            self._edit(f"{tag} on {self._target()}", lambda old: old.with_range(Range(*span, tag)))
        else:
            self._edit(f"{tag} on {self._target()}", lambda old: old.with_tag(tag))

    def note(self, text: str) -> None:
        span, what = self._open().timeline.selection, f"note on {self._target()}"
        if span and text:
            self._edit(what, lambda old: old.with_range(Range(*span, "note", text)))
        elif not span:
            self._edit(what, partial(replace, note=text))

    def clear(self) -> None:
        span = self._open().timeline.selection
        self._edit(f"no tags on {self._target()}", lambda old: old.without(span=span))

    def trim(self) -> None:
        span = self._open().timeline.selection
        if not (span or self._open().episode.labels.trim):
            raise P3OError("Select the frames to keep first, with I and O or a right-button drag")
        self._edit(
            f"trimmed to {self._target()}" if span else "no trim", partial(replace, trim=span)
        )

    def toggle_deleted(self) -> None:
        """Move the episode to the bin or back, even if it is too damaged to open."""
        deleted = not self.episodes.in_bin
        self._edit("moved to the bin" if deleted else "restored", partial(replace, deleted=deleted))

    def next_suggestion(self) -> None:
        """Select the suggestion after the selected one, and go to its start."""
        timeline, found = self._open().timeline, self._suggestions()
        places = sorted({(each.start, each.stop) for each in found})
        after = timeline.selection or (timeline.frame, 0)
        timeline.selection = next((each for each in places if each > after), places[0])
        timeline.seek(timeline.selection[0])

    def accept(self) -> None:
        """Accept the suggestions that lie within the selection, or all of them."""
        player = self._open()
        start, stop = player.timeline.selection or (0, player.episode.frames)
        chosen = [each for each in self._suggestions() if start <= each.start and each.stop <= stop]
        reasons = ", ".join(dict.fromkeys(each.note for each in chosen))
        self._edit(f"bad ({reasons})", partial(suggestions.accept, suggestions=chosen))

    def undo(self) -> None:
        self._show(self._history.undo(), "Undone")

    def redo(self) -> None:
        self._show(self._history.redo(), "Redone")

    def next_variant(self, step: int) -> None:
        if not self._open().can_be_drawn:
            raise P3OError("This episode came without its track or poses, and cannot be redrawn")
        following = self._variants.index(self.variant) + step
        self.variant = self._variants[following % len(self._variants)]
        self.show_pixels = False

    def redrawn(self, episode: Episode, environment: Variant) -> Episode | None:
        """Return the episode as driven again in a user's own environment, once that is done."""
        work = partial(redraw, episode.copy(), load_target(environment, self._targets))
        return self._redrawn.get(episode.id, work)

    def save_gif(self) -> None:
        player = self._open()
        episode, variant = player.episode.copy(), self.variant if player.can_be_drawn else None
        if variant and variant.environment:
            episode, variant = self.redrawn(episode, variant) or episode, None
        start, stop = player.timeline.selection or episode.labels.trim or (0, episode.frames)
        save_in_background(
            self.notices,
            "gifs",
            ".gif",
            lambda path: export_gif(episode, path, (start, stop), variant),
        )

    def _open(self) -> Player:
        if self.player is None:
            raise P3OError(self.trouble or "No episode is open")
        return self.player

    def _suggestions(self) -> list[Range]:
        if found := self._open().suggestions:
            return found
        raise P3OError("There are no suggestions for this episode")

    def _target(self) -> str:
        span = self._open().timeline.selection
        return f"frames {frame_range(*span)}" if span else "the episode"

    def _edit(self, what: str, change: Callable[[Labels], Labels]) -> None:
        episode = self.episodes.current or self._open().episode
        changed = self._history.do(episode.id, what, change)
        self.notices.tell(f"Saved: {what}. U undoes it." if changed else "Nothing changed")
        if self.player:
            self.player.timeline.selection = None
        self.relist()

    def _show(self, edit: Edit, verb: str) -> None:
        self.episodes.in_bin = edit.after.deleted
        self.relist(follow=edit.episode_id)
        self.notices.tell(f"{verb}: {edit.what}")
