"""The keys and the mouse on the Replay screen."""

import time
from collections.abc import Callable
from functools import cache, partial

import pygame

from p3o_datasets.store.labels import BAD, GOOD, NOTE_LIMIT
from p3o_datasets.store.schema import NAME_LIMIT
from p3o_recorder.controls.keyboard import GIF, UNDO
from p3o_recorder.notices import Notice
from p3o_recorder.screens.replay import view
from p3o_recorder.screens.replay.agent_actions import AgentActions
from p3o_recorder.screens.replay.editor import Editor
from p3o_recorder.screens.replay.episode_list import VISIBLE_ROWS, draw_list
from p3o_recorder.screens.replay.player import Timeline
from p3o_recorder.ui import theme
from p3o_recorder.ui.app import KeyBinding, Screen, TextInput
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_teleop.errors import P3OError


class ReplayScreen(Screen):
    drives = False

    def __init__(self, editor: Editor, open_agent: Callable[[], AgentActions]) -> None:
        self.editor, self._open_agent = editor, cache(open_agent)
        self._agent: AgentActions | None = None
        """It is set while the agent's actions are drawn over the driver's."""
        self._ticked = time.perf_counter()
        self._dragging = False
        self._anchor: int | None = None
        """The frame at which a selecting drag began."""

    @property
    def animated(self) -> bool:
        return bool(self.editor.player and self.editor.player.timeline.playing)

    def bindings(self) -> list[KeyBinding]:
        editor = self.editor
        table = _timeline_bindings(editor.player.timeline) if editor.player else []
        table += [
            KeyBinding(
                "G", "Mark the selection or episode good", partial(editor.tag, GOOD), "good"
            ),
            KeyBinding(
                "B", "Mark it bad, so it is not trained on", partial(editor.tag, BAD), "bad"
            ),
            KeyBinding("X", "Remove the tags", editor.clear),
            KeyBinding("K", "Trim to the selection, or untrim", editor.trim),
            KeyBinding("J", "Select the next suggestion", editor.next_suggestion),
            KeyBinding("A", "Accept suggestions", editor.accept),
            KeyBinding("Backspace", "Move to the bin, or back", editor.toggle_deleted, "bin"),
            KeyBinding(UNDO, "Undo", editor.undo, "undo"),
            KeyBinding(f"Shift+{UNDO}", "Redo", editor.redo),
            KeyBinding("V", "Redraw in the next variant", partial(editor.next_variant, 1)),
            KeyBinding("Shift+V", "", partial(editor.next_variant, -1)),
            KeyBinding("P", "Show the stored 96×96 pixels", editor.toggle_pixels),
            KeyBinding(GIF, "Save as a GIF", editor.save_gif, "GIF"),
            KeyBinding("Up", "Previous episode", partial(editor.move, -1)),
            KeyBinding("Down", "Next episode", partial(editor.move, 1)),
            KeyBinding("PgUp", "", partial(editor.move, -VISIBLE_ROWS)),
            KeyBinding("PgDn", "", partial(editor.move, VISIBLE_ROWS)),
            KeyBinding("S", "Sort by the next column", editor.next_order),
            KeyBinding("Shift+S", "Reverse the order", editor.reverse_order),
            KeyBinding("L", "Look in the bin", editor.toggle_bin),
        ]
        return [
            *(each._replace(action=partial(editor.run, each.action)) for each in table),
            KeyBinding("T", "Add your own tag", self._type_tag, "tag"),
            KeyBinding("N", "Add a note", self._type_note, "note"),
            KeyBinding("F", "Filter by name, variant or label", self._type_filter),
            KeyBinding("C", "Compare with the agent's actions", self.toggle_agent, "compare"),
        ]

    def toggle_agent(self) -> None:
        if self._agent:
            self._agent.episode = None
            self._agent = None
            return
        try:
            self._agent = self._open_agent()
        except P3OError:
            self.editor.notices.warn("There is no agent yet. Drive an episode to train one.")

    def tick(self) -> None:
        before, self._ticked = self._ticked, time.perf_counter()
        if player := self.editor.player:
            player.timeline.tick(self._ticked - before)
            if self._agent:
                self._agent.episode = player.episode

    def interrupt(self) -> None:
        if player := self.editor.player:
            player.timeline.playing = False

    def mouse(self, event: pygame.Event, point: Point) -> None:
        player, pressed = self.editor.player, event.type == pygame.MOUSEBUTTONDOWN
        if pressed and event.button in (pygame.BUTTON_WHEELUP, pygame.BUTTON_WHEELDOWN):
            self.editor.episodes.scroll(-1 if event.button == pygame.BUTTON_WHEELUP else 1)
        elif event.type == pygame.MOUSEBUTTONUP or player is None:
            self._dragging = False
        else:
            timeline = player.timeline
            frame = timeline.frame_at((point[0] - view.LANES.x) / view.LANES.w)
            if pressed and view.LANES.inflate(16, 8).collidepoint(point):
                shift = pygame.key.get_mods() & pygame.KMOD_SHIFT
                self._anchor = frame if shift or event.button == pygame.BUTTON_RIGHT else None
                self._dragging = True
            if self._dragging:
                timeline.step(frame - timeline.frame)
                if self._anchor is not None:
                    timeline.select(self._anchor, frame)

    def banner(self, notice: Notice | None) -> Notice:
        editor, player = self.editor, self.editor.player
        if notice:
            return notice
        if editor.episodes.in_bin:
            return Notice("Episodes in the bin are not trained on. Backspace restores one.")
        if player and player.timeline.selection:
            accept = "A accepts suggestions, " * bool(player.suggestions)
            return Notice(f"For these frames: {accept}B marks bad, G good, K keeps only them.")
        if self._agent and (failure := self._agent.client.failure):
            return Notice(f"The agent cannot drive: {failure}", "warning")
        if self._agent and not self._agent.client.ready:
            return Notice("Loading the agent…")
        if self._agent:
            return Notice("The blue lines show what the agent would do on the same frames.")
        if player and (found := player.suggestions):
            reasons = ", ".join(dict.fromkeys(each.note for each in found))
            return Notice(f"Automatic suggestions: {reasons}. A marks them all bad; J shows each.")
        if (store := editor.store.store) is not None and (damaged := len(store.damaged)):
            return Notice(f"Damaged and not listed: {damaged}. Run `p3o data verify`.", "warning")
        return Notice("Frames that are bad, trimmed or in the bin are not trained on.")

    def draw(self, canvas: Canvas) -> None:
        editor = self.editor
        draw_list(canvas, editor.episodes, partial(editor.run, editor.go_to))
        if player := editor.player:
            view.draw_episode(canvas, editor, player)
            if self._agent:
                view.draw_agent_actions(canvas, player, self._agent.of(player.episode))
        else:
            box = view.SCENE.union(view.TIMELINE)
            canvas.box(box, theme.PANEL)
            words = editor.trouble or "No episode is open"
            canvas.text(words, box.center, colour=theme.MUTED, anchor="center", width=box.w - 40)

    def _type_tag(self) -> None:
        self._type("Tag", self.editor.tag, NAME_LIMIT)

    def _type_note(self) -> None:
        player = self.editor.player
        note = player.episode.labels.note if player and not player.timeline.selection else ""
        self._type("Note", self.editor.note, NOTE_LIMIT, note)

    def _type_filter(self) -> None:
        self._type("Filter", self.editor.filter, NAME_LIMIT, self.editor.episodes.query, live=True)

    def _type(
        self,
        prompt: str,
        use: Callable[[str], None],
        limit: int,
        text: str = "",
        live: bool = False,
    ) -> None:
        self.text_input = TextInput(prompt, partial(self.editor.run, use), limit, text, live)


def _timeline_bindings(timeline: Timeline) -> list[KeyBinding]:
    deselect = KeyBinding("Esc", "Select nothing", timeline.deselect, "deselect")
    return [deselect] * bool(timeline.selection) + [
        KeyBinding("Space", "Play or pause", timeline.toggle, "play"),
        KeyBinding("Left", "Back one frame", partial(timeline.step, -1)),
        KeyBinding("Right", "Forward one frame", partial(timeline.step, 1)),
        KeyBinding("Shift+Left", "Back one second", partial(timeline.skip, -1)),
        KeyBinding("Shift+Right", "Forward one second", partial(timeline.skip, 1)),
        KeyBinding("Home", "First frame", partial(timeline.seek, 0)),
        KeyBinding("End", "Last frame", partial(timeline.seek, timeline.frames)),
        KeyBinding("-", "Slower, down to 0.25×", partial(timeline.change_speed, -1)),
        KeyBinding("+", "Faster, up to 8×", partial(timeline.change_speed, 1)),
        KeyBinding("I", "Start the selection here", timeline.mark_start),
        KeyBinding("O", "End the selection here", timeline.mark_stop),
    ]
