"""Brings episodes into a store, from other tools' files or from other stores."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p3o_datasets.formats import common, course, minari, npz
from p3o_datasets.formats.common import Found, Note, Passport
from p3o_datasets.store import codec, folder
from p3o_datasets.store.episode import Episode, encode_arrays, make_episode
from p3o_datasets.store.labels import Labels
from p3o_datasets.store.schema import FRAME_LIMIT, NAME_LIMIT, DamagedError, DriverKind, Setup
from p3o_datasets.store.store import Store, create_store, require_room_for_store
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import HIGH, LOW
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.files import PathLike
from p3o_teleop.variants import Variant


class Facts(NamedTuple):
    """What the user knows and other tools' files don't say."""

    variant: Variant | None = None
    driver: DriverKind = "unknown"
    driver_name: str = ""
    stride: int | None = None


class Merged(Struct):
    """Episode ids, by what became of them."""

    added: list[str] = []
    present: list[str] = []
    damaged: dict[str, str] = {}
    replaced_labels: dict[str, Labels] = {}
    """The labels that gave way to newer ones."""


def merge(target: Store, sources: Iterable[Store]) -> Merged:
    """Copy in every episode that is new, and every revision of labels that is newer."""
    merged = Merged()
    before = {each.id: each.labels for each in target.everything() if each.labels.summary()}
    with progress_bar() as bar:
        for source in sources:
            merged.damaged |= source.damaged
            for episode in bar.track(source.everything(), description="copying"):
                try:
                    (merged.added if target.add(episode) else merged.present).append(episode.id)
                except DamagedError as error:
                    merged.damaged[episode.id] = f"{source.path}: {error}"
    for each in target.everything():
        if before.get(each.id, each.labels) != each.labels:
            merged.replaced_labels[each.id] = before[each.id]
    return merged


def import_laps(paths: Iterable[Path], store: PathLike, facts: Facts, note: Note) -> Merged:
    """Import every lap in or under the paths. If any is refused, the store is not touched."""
    require_room_for_store(store)
    with tempfile.TemporaryDirectory() as scratch:
        checked = create_store(scratch)
        with progress_bar() as bar:
            for path in paths:
                count = 0
                for found in bar.track(_find(path, note), description="reading"):
                    checked.add(_exported(found, facts, note) or _foreign(found, facts, note))
                    count += 1
                if not count:
                    raise BadInputError(
                        f"{path} holds no laps; give a Minari dataset, an npz file, "
                        "or a folder of observation_N.npy and action_N.npy"
                    )
        return merge(create_store(store), [checked])


def _find(path: Path, note: Note) -> Iterator[Found]:
    if not path.exists():
        raise BadInputError(f"{path}: no such file or folder; check the path")
    if path.suffix.lower() == ".zip" or (path.is_dir() and folder.is_store(path)):
        raise BadInputError(f"{path}: add a store with `p3o data merge`, and unpack any other zip")
    if path.is_file():
        yield from npz.read(path, note)
    elif minari.is_dataset(path):
        yield from minari.read(path, note)
    elif course.is_course(path):
        yield from course.read(path, note)
    else:
        for entry in sorted(path.glob("[!.]*")):
            below = entry.is_dir() and not entry.is_symlink() and not folder.is_store(entry)
            if below or entry.suffix.lower() == ".npz":
                yield from _find(entry, note)


def _exported(found: Found, facts: Facts, note: Note) -> Episode | None:
    """The episode that this lap was, if p3o exported it and it has not been edited since."""
    with suppress(DamagedError, ValueError):
        passport = codec.unseal(str(found.passport).encode(), Passport)
        info = passport.info
        if set(found.arrays) == set(info.layouts()) and passport.digest == common.digest_of(
            found.arrays
        ):
            passport.labels.require_within(info.frames)
            if facts.variant not in (None, info.variant):
                note(f"some laps were recorded in {info.variant.name}, and keep that variant")
            return Episode(info, passport.labels, encode_arrays(info, found.arrays).__getitem__)
    return None


def _checked_arrays(found: Found) -> dict[str, NDArray[Any]]:
    name = found.name
    arrays: dict[str, NDArray[Any]] = {
        "observations": common.checked_pixels(found.arrays["observations"], name),
        "actions": common.checked_actions(found.arrays["actions"], name),
    }
    if "rewards" in found.arrays:
        arrays["rewards"] = common.checked_rewards(found.arrays["rewards"], name)
    if not 1 <= len(arrays["actions"]) <= FRAME_LIMIT:
        raise BadInputError(
            f"{name} has {len(arrays['actions']):,} actions; an episode has 1 to {FRAME_LIMIT:,}"
        )
    return arrays


def _foreign(found: Found, facts: Facts, note: Note) -> Episode:
    arrays = _checked_arrays(found)
    if facts.variant is None:
        raise BadInputError(
            f"{found.name} does not say its variant; add --variant (env1 is stock CarRacing)"
        )
    if np.any((arrays["actions"] < LOW) | (arrays["actions"] > HIGH)):
        note("some actions lie outside CarRacing's range; they should be (steer, gas, brake)")
    if found.seed is None:
        note("the files hold no track seeds, so these laps cannot be redrawn or simulated again")
    if "rewards" not in arrays:
        note("the files hold no rewards, so these laps have no score")
    stride = (found.stride or 1) if facts.stride is None else facts.stride
    if stride > 1:
        note(f"one frame in {stride} was kept")
    # The id follows from the content, so that importing the same lap again adds nothing.
    content = msgspec.json.encode([common.digest_of(arrays), facts.variant, stride])
    setup = Setup(
        id=hashlib.sha256(content).hexdigest()[:32],
        variant=facts.variant,
        seed=found.seed,
        look_seed=found.seed or 0,
        driver=facts.driver,
        driver_name=facts.driver_name,
        stride=stride,
        platform="",
        versions={},
        origin=Path(found.name).name.encode(errors="replace").decode()[:NAME_LIMIT],
    )
    try:
        return make_episode(setup, "imported", **arrays)
    except ValueError as error:
        raise BadInputError(f"{found.name}: {error}") from None
