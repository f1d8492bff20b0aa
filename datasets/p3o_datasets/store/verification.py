"""Checks that a store holds what was written, and that what was written is what happened."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct

from p3o_datasets.store import folder
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.labels import initial_labels
from p3o_datasets.store.schema import (
    ENGINE_LIBRARIES,
    DamagedError,
    library_versions,
    this_platform,
)
from p3o_datasets.store.simulation import REWARD_TOLERANCE, map_episodes, simulate
from p3o_datasets.store.store import Store
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.files import rename, write_atomically


class Finding(Struct, frozen=True):
    id: str | None
    """This is None for a file that belongs to the whole store."""
    status: Literal["ok", "drifted", "damaged"]
    detail: str


def verify(store: Store, *, simulating: bool = True) -> list[Finding]:
    """Return a finding for each episode, including those in the bin, and for each other fault."""
    damaged = store.damaged | store.lost()
    findings = [Finding(key, "damaged", cause) for key, cause in damaged.items()]
    for key in folder.MARKERS:
        if all(any(_wrong_files(store.root, {key: each})) for each in folder.KNOWN_MARKERS):
            findings.append(Finding(None, "damaged", f"the store's {key} is missing or altered"))
    if _hand_ins_are_damaged(store):
        findings.append(Finding(None, "damaged", f"the store's {folder.HAND_INS} is altered"))
    episodes = store.everything()
    with progress_bar() as bar:
        found = {e.id: _check(store, e) for e in bar.track(episodes, description="checking")}
        recorded = [e for e in episodes if e.ending != "imported" and e.seed is not None]
        recorded = [e for e in recorded if not e.variant.environment]
        whole = [e for e in recorded if simulating and found[e.id].status == "ok"]
        for each in bar.track(map_episodes(_compare, whole), len(whole), description="simulating"):
            found[str(each.id)] = each
    return [*findings, *found.values()]


def repair(store: Store) -> list[str]:
    """Rewrite the damaged files that hold no driving, and return a line for each action."""
    root, done = store.writable(), []
    folder.lay_out(root)
    with folder.store_lock(root):
        if _hand_ins_are_damaged(store):
            rename(root / folder.HAND_INS, root / f"{folder.HAND_INS}.damaged")
            done.append("the record of hand-ins was lost; merge them again to rebuild it")
        for key in store.lost():
            folder.set_labels_aside(root, key)
            done.append(f"episode {key[:SHORT_ID]} is gone; merging a backup brings it back")
        for key in store.ids():
            try:
                info = folder.read_info(root, key)
            except DamagedError:
                continue
            place, files = root / folder.EPISODES / key, folder.array_metadata_files(info)
            for name in _wrong_files(place, files):
                (place / name).parent.mkdir(exist_ok=True)
                write_atomically(place / name, files[name])
                done.append(f"episode {key[:SHORT_ID]}: wrote {name} again")
            try:
                folder.read_labels(root, key)
            except DamagedError:
                labels = root / folder.labels_key(key)
                if labels.exists():
                    rename(labels, labels.with_suffix(".json.damaged"))
                folder.write_labels(root, key, initial_labels(info))
                done.append(f"episode {key[:SHORT_ID]} lost its labels; merge a backup for them")
    store.refresh()
    return done


def _wrong_files(root: folder.Root, expected: dict[str, bytes]) -> Iterator[str]:
    for key, data in expected.items():
        try:
            if folder.read_file(root, key) != data:
                yield key
        except DamagedError:
            yield key


def _hand_ins_are_damaged(store: Store) -> bool:
    try:
        folder.read_hand_ins(store.root)
    except DamagedError:
        return True
    return False


def _check(store: Store, episode: Episode) -> Finding:
    place = store.root / folder.EPISODES / episode.id
    try:
        episode.check()
        for key in _wrong_files(place, folder.array_metadata_files(episode.info)):
            raise episode.damage(key, "is missing or altered")
    except DamagedError as error:
        return Finding(episode.id, "damaged", str(error))
    return Finding(episode.id, "ok", "checksums match; not simulated")


def _compare(episode: Episode) -> Finding:
    difference = _first_difference(episode)
    if difference is None:
        return Finding(episode.id, "ok", "checksums and simulation match")
    detail = f"episode {episode.short_id} differs from its simulation in {difference}"
    if elsewhere := _other_engine(episode):
        return Finding(episode.id, "drifted", f"{detail}; it was recorded with {elsewhere}")
    return Finding(episode.id, "damaged", detail)


def _first_difference(episode: Episode) -> str | None:
    steps = simulate(episode.info, episode.actions)
    rewards, frame = episode.rewards, 0
    for frame, (env, reward) in zip(range(episode.observation_count), steps, strict=False):
        if frame and rewards is not None and abs(reward - rewards[frame - 1]) > REWARD_TOLERANCE:
            return f"reward {frame - 1}"
        if not np.array_equal(env.observe(), episode.observation(frame)):
            return f"observation {frame}"
    return "its length" if frame + 1 < episode.observation_count else None


def _other_engine(episode: Episode) -> str:
    """Name the platform and libraries of the recording that differ from those in use now."""
    then, now = episode.info.versions, library_versions()
    others = [
        f"{name} {then[name]}"
        for name in ENGINE_LIBRARIES
        if then.get(name) not in (None, now.get(name))
    ]
    platform = episode.info.platform
    return ", ".join([platform] * (platform != this_platform()) + others)
