"""Turns what a dead recorder left behind into episodes."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import Timeout

from p3o_datasets.store import codec
from p3o_datasets.store.episode import SHORT_ID
from p3o_datasets.store.folder import (
    EPISODES,
    INCOMING,
    REPLACED_SUFFIX,
    Draft,
    read_file,
    read_info,
    settle_replacement,
    store_lock,
)
from p3o_datasets.store.journal import Journal, read_journal
from p3o_datasets.store.schema import CHUNK_FRAMES, ID_PATTERN, DamagedError, observations_layout
from p3o_datasets.store.simulation import simulate
from p3o_teleop.spec import Pixels


def recover(root: Path) -> dict[str, str]:
    """Recover every lap whose lock is free. Returns id to cause for those that must wait."""
    waiting = {}
    for replaced in (root / INCOMING).glob(f"*{REPLACED_SUFFIX}"):
        with suppress(OSError), store_lock(root):
            settle_replacement(root, replaced)
    # A lock on its own may be one that a recorder has made and is about to take.
    stems = {each.stem for each in (root / INCOMING).glob("*") if each.suffix in ("", ".journal")}
    for name in sorted(stem for stem in stems if re.match(ID_PATTERN, stem)):
        draft = Draft(root, name)
        try:
            with suppress(Timeout), draft.lock.acquire(blocking=False):
                if not _is_complete(root, name) and (journal := read_journal(draft.journal)):
                    _complete_observations(draft, journal).publish(draft)
                draft.withdraw_labels()
                draft.remove()
        except (OSError, DamagedError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"its journal {error}"
            waiting[name] = f"episode {name[:SHORT_ID]} cannot be recovered yet: {cause}"
    return waiting


def _is_complete(root: Path, episode_id: str) -> bool:
    exists = (root / EPISODES / episode_id).exists()
    return exists and read_info(root, episode_id).ending != "interrupted"


def _complete_observations(draft: Draft, journal: Journal) -> Journal:
    """Draw the chunks that never reached the disk, and return the lap that they vouch for.

    A frame counts only if its checksum is that of the one which the driver saw.
    """
    layout = observations_layout(len(journal.rows))
    steps = simulate(journal.setup, journal.rows["actions"][1:])
    simulated = 0
    for chunk in layout.chunks:
        start = chunk * CHUNK_FRAMES
        seen = journal.rows["observation_checksum"][start : start + CHUNK_FRAMES].tolist()
        with suppress(DamagedError):
            stored = codec.decode_chunk(layout, read_file(draft.path, layout.key(chunk)))
            if [codec.checksum(frame.tobytes()) for frame in stored[: len(seen)]] == seen:
                continue
        for _ in range(simulated, start):
            next(steps)
        frames: list[Pixels] = []
        for expected in seen:
            frame = next(steps)[0].observe()
            if codec.checksum(frame.tobytes()) != expected:
                break
            frames.append(frame.copy())
        simulated = start + len(frames)
        if frames:
            draft.write({layout.key(chunk): codec.encode_chunk(layout, np.stack(frames))})
        if len(frames) < len(seen):
            return Journal(journal.setup, journal.rows[:simulated], "interrupted")
    return journal
