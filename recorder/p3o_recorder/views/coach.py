"""The words that lead a newcomer from the first key to a trained agent."""

from p3o_recorder import widgets
from p3o_recorder.autopilots import AgentAutopilot
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.intents import Intent
from p3o_recorder.link import Link
from p3o_recorder.session import ENOUGH_FRAMES, Phase, Recap, Session
from p3o_recorder.views.chrome import Line, good_news, trouble_line, warning
from p3o_recorder.views.driving import Card
from p3o_teleop.utils.console import count

_ENDINGS = {
    "lap": "Lap finished",
    "left-field": "You left the field",
    "time-limit": "An hour is up",
}


def disk_trouble(session: Session) -> Line | None:
    error = session.writer.error
    return warning(f"Not saved yet, {error}. Mend that before you quit.") if error else None


def advice(session: Session, link: Link | None, controls: Controls) -> Line:
    """One line on what matters most just now."""
    recording, keep = session.phase is Phase.RECORDING, controls.label(Intent.CONFIRM)
    if recording and session.driver == "human" and session.progress.wrong_way:
        return warning("Wrong way: turn round.")
    if link and (trouble := trouble_line(link.status)):
        return trouble._replace(text=f"Recording goes on. {trouble.text}")
    if isinstance(session.autopilot, AgentAutopilot) and (
        failure := session.autopilot.pilot.failure
    ):
        return warning(f"The agent cannot drive: {failure}")
    if session.autopilot:
        who = "agent" if session.autopilot.kind == "agent" else "scripted driver"
        if recording and session.driver == "human":
            return Line(f"You have the wheel. Let go to hand it back to the {who}.")
        return Line(f"The {who} drives. Any driving control takes the wheel at once.")
    if recording and session.progress.off_road:
        return Line("Off the road: the map shows the way back. Missed tiles don't spoil the lap.")
    if session.frames >= ENOUGH_FRAMES:
        return good_news(f"That is enough to train on. Finish the lap, or keep it now with {keep}.")
    if link and session.kept and not session.frames:
        return Line("More laps join the training as it runs. It never loses its best result.")
    if controls.using_pad:
        return Line("Follow the road. Steer gently, and brake before a sharp bend.")
    return Line("Follow the road: hold ↑ for gas, tap ← and → to steer, ↓ brakes. WASD works too.")


def card(session: Session, link: Link | None, controls: Controls) -> Card | None:
    label = controls.label
    if session.phase is Phase.PAUSED:
        hints = {Intent.PAUSE: "carry on", Intent.CONFIRM: "keep", Intent.DISCARD: "discard"}
        text = "Nothing is recorded until you carry on, and you get a countdown first."
        return Card("Paused", text, [(label(intent), each) for intent, each in hints.items()])
    if session.phase is not Phase.READY or session.driver == "scripted":
        return None
    start = "Gas" if controls.using_pad else "↑"
    if isinstance(session.autopilot, AgentAutopilot):
        return _correcting_card(session, session.autopilot, label(Intent.CONFIRM))
    if session.last is None:
        text = "Each frame goes into the store. A missed tile doesn't spoil the lap."
        if link and link.status.episodes:
            text = (
                "The agent is learning from the laps that the store had. Each new one joins them."
            )
        elif link:
            text = (
                "Show the agent the way, and it will learn as you watch. "
                "You needn't be fast or tidy: 20 seconds are enough."
            )
        return Card("Drive one lap", text, [(start, "start the countdown")])
    if session.last in session.binned:
        text = f"{_summary(session.last)} It is in the store's bin, and nothing learns from it."
        return Card("Lap discarded", text, [(label(Intent.UNDO), "undo"), (start, "drive again")])
    title, text = _ENDINGS.get(session.last.ending, "Lap kept"), _summary(session.last)
    watch = [(label(Intent.NEXT_VIEW), "watch it learn")] if link else []
    text += " It is in the store, and the agent learns from it." if link else " It is in the store."
    return Card(title, text, [*watch, (start, "drive another lap")])


def _correcting_card(session: Session, agent: AgentAutopilot, start: str) -> Card:
    if not agent.pilot.ready:
        return Card("Fetching the agent…", agent.pilot.failure or "This takes a few seconds.", [])
    hints, last = [(start, "let the agent drive")], session.last
    if last and last.corrected_frames and last in session.kept:
        text = f"You drove {last.corrected_frames} of its frames, and the agent learns from those."
        return Card("Corrections kept", f"{_summary(last)} {text}", hints)
    text = (
        "The agent drives. When it goes wrong, steer: you have the wheel until you let go. "
        "It learns from the frames that you drove, so a lap with none is not kept."
    )
    return Card("Correct the agent", text, hints)


def _summary(lap: Recap) -> str:
    missed = f", {count(lap.missed_tiles, 'tile')} missed" if lap.missed_tiles else ""
    return f"Time {widgets.clock(lap.frames)}, score {lap.score:.0f}{missed}."
