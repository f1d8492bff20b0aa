"""Minari datasets, written and read by Minari itself."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium
import msgspec
import numpy as np

from p3o_datasets.formats.common import Found, Note, passport_of
from p3o_datasets.store.episode import Episode
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE, HIGH, LOW
from p3o_teleop.variants import BUILT_IN, Variant

METADATA = "metadata.json"
_INFOS = ("times", "drivers", "poses")


def _minari() -> Any:
    try:
        import_module("h5py")
        return import_module("minari")
    except ImportError:
        raise BadInputError("Minari is not installed; run `pip install 'minari[hdf5]'`") from None


def is_dataset(folder: Path) -> bool:
    """Whether this is the `data` folder of a dataset."""
    stored = (folder / "main_data.hdf5").exists() or (folder / "0" / METADATA).exists()
    return (folder / METADATA).is_file() and stored


def _env_spec(variant: Variant) -> gymnasium.envs.registration.EnvSpec:
    named = BUILT_IN.get(variant.name) == variant
    kwargs = {"variant": variant.name if named else msgspec.to_builtins(variant)}
    # A person's lap may outlast the standard time limit.
    return replace(gymnasium.spec("P3O/CarRacing-v0"), kwargs=kwargs, max_episode_steps=None)


def write(episodes: Iterable[Episode], path: Path, note: Note) -> None:
    minari = _minari()
    path.mkdir()
    storage = minari.dataset.minari_storage.MinariStorage.new(
        path / "data",
        gymnasium.spaces.Box(0, 255, FRAME_SHAPE, np.uint8),
        gymnasium.spaces.Box(LOW, HIGH),
        jpeg_encoding=False,
    )
    variants = set()
    for index, episode in enumerate(episodes):
        variants.add(episode.variant)
        buffer, metadata = _buffer(episode, note)
        storage.update_episodes([minari.data_collector.EpisodeBuffer(**buffer)])
        storage.update_episode_metadata([metadata], [index])
    name = re.sub(r"[^-\w]", "_", path.name)
    metadata = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
    }
    if len(variants) == 1:
        metadata["env_spec"] = _env_spec(*variants).to_json()
    else:
        note("the variants differ, so Minari can recover no environment; --variant redraws them")
    storage.update_metadata(metadata)


def _buffer(episode: Episode, note: Note) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of Minari's episode, and its metadata."""
    arrays = episode.arrays()
    metadata: dict[str, Any] = {"p3o": passport_of(episode, arrays)}
    steps = episode.observation_count - 1
    rewards = arrays.get("rewards", np.full(episode.frames, np.nan))
    if not steps:
        raise BadInputError(f"episode {episode.short_id} is too short for Minari; delete it")
    if "rewards" not in arrays:
        note("some episodes have no rewards, which Minari requires, so they are NaN")
    if steps < episode.frames:
        note("some episodes have no last observation, so their last action is in their metadata")
        metadata |= {"last_action": arrays["actions"][-1], "last_reward": rewards[-1]}
    infos = {name: arrays[name] for name in _INFOS if name in arrays} | {"usable": episode.usable()}
    last = np.arange(steps) == steps - 1
    terminated = episode.ending in ("lap", "left-field")
    buffer = {
        "seed": episode.seed,
        "options": None if episode.seed is None else {"look_seed": episode.look_seed},
        "observations": arrays["observations"],
        "actions": arrays["actions"][:steps],
        "rewards": rewards[:steps],
        "terminations": last & terminated,
        "truncations": last & (not terminated),
        "infos": infos,
    }
    return buffer, metadata


def read(folder: Path, note: Note) -> Iterator[Found]:
    storages = _minari().dataset.minari_storage.MinariStorage
    try:
        metadata = storages.read_raw_metadata(folder)
        # Without these, Minari would run whatever code the dataset names as its environment.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("it does not state its observation and action spaces")
        storage = storages.read(folder)
        if storage.jpeg_encoding:
            note(f"{folder}: Minari saved these frames as JPEG, so they are not exact")
        for index in range(storage.total_episodes):
            (episode,), (about,) = (
                storage.get_episodes([index]),
                storage.get_episode_metadata([index]),
            )
            yield _found(f"{folder}: episode {index}", episode, about)
    except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        cause = " ".join(str(error).split()) or "its parts do not match"
        raise BadInputError(f"{folder}: Minari cannot read this dataset: {cause}") from None


def _found(name: str, episode: dict[str, Any], about: dict[str, Any]) -> Found:
    arrays = {key: np.asarray(episode[key]) for key in ("observations", "actions", "rewards")}
    if "last_action" in about:
        arrays["actions"] = np.vstack([arrays["actions"], about["last_action"]])
        arrays["rewards"] = np.append(arrays["rewards"], about["last_reward"])
    if "p3o" in about:
        arrays |= {key: episode["infos"][key] for key in _INFOS if key in episode["infos"]}
        if np.isnan(arrays["rewards"]).all():
            del arrays["rewards"]
    return Found(name, arrays, about.get("seed"), passport=about.get("p3o"))
