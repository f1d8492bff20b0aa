"""Minari datasets, which are written and read through Minari itself."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium
import msgspec
import numpy as np

from p3o_datasets.formats.actions import GYMNASIUM_ACTIONS
from p3o_datasets.formats.description import STORE_ARRAYS, description_text
from p3o_datasets.formats.table import Note, Table, name_columns
from p3o_datasets.store.episode import Episode
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE, HIGH, LOW
from p3o_teleop.utils.files import atomic_output, user_path
from p3o_teleop.variants import BUILT_IN, Variant

METADATA = "metadata.json"
_DATA_FILE = "main_data.hdf5"
_SKIP_ARGUMENTS = ("skip", "frame_skip", "frameskip", "num_repeats", "repeat", "action_repeat")


def _minari() -> Any:
    try:
        import_module("h5py")
        return import_module("minari")
    except ImportError:
        raise BadInputError("Minari is not installed; run `pip install 'minari[hdf5]'`") from None


def _env_spec(variant: Variant) -> gymnasium.envs.registration.EnvSpec:
    named = BUILT_IN.get(variant.name) == variant
    kwargs = {"variant": variant.name if named else msgspec.to_builtins(variant)}
    # A person's lap may outlast the standard time limit.
    return replace(gymnasium.spec("P3O/CarRacing-v0"), kwargs=kwargs, max_episode_steps=None)


def _dataset_id(out: Path) -> tuple[str, str]:
    """Return the namespace, which is the path below Minari's folder, and the dataset's name."""
    root = user_path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").resolve()
    out = out.resolve()
    namespace = "/".join(out.relative_to(root).parts[:-1]) if out.is_relative_to(root) else ""
    if namespace and not re.fullmatch(r"[-\w][-\w/]*[-\w]", namespace):
        raise BadInputError(
            f'"{namespace}" is not a Minari namespace; use two or more letters, digits, - or _'
        )
    name = re.sub(r"[^-\w]", "_", out.name)
    return namespace, name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _require_space(path: Path, size: int) -> None:
    """Raise OSError unless the file can grow by `size` bytes. HDF5 crashes on a full disk."""
    with path.open("r+b", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        try:
            while file.tell() < end + size:
                file.write(bytes(2**20))
        finally:
            file.truncate(end)


def write(episodes: Iterable[Episode], out: Path, note: Note) -> None:
    minari, (namespace, name), variants = _minari(), _dataset_id(out), set()
    with atomic_output(out) as draft:
        draft.mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data",
            gymnasium.spaces.Box(0, 255, FRAME_SHAPE, np.uint8),
            gymnasium.spaces.Box(LOW, HIGH),
            jpeg_encoding=False,
        )
        for index, episode in enumerate(episodes):
            variants.add(episode.variant)
            buffer, about = _buffer(episode, note)
            # HDF5 pads its chunks, by up to a half.
            size = buffer["observations"].nbytes * 3 // 2 + len(about["p3o"]) + 2**20
            _require_space(draft / "data" / _DATA_FILE, size)
            storage.update_episodes([minari.data_collector.EpisodeBuffer(**buffer)])
            storage.update_episode_metadata([about], [index])
        metadata = {
            "dataset_id": f"{namespace}/{name}".lstrip("/"),
            "minari_version": minari.__version__,
        }
        if any(each.environment for each in variants):
            note("Minari cannot recover an environment of your own, as a dataset names no code")
        elif len(variants) == 1:
            metadata["env_spec"] = _env_spec(*variants).to_json()
        else:
            note(
                "the variants differ, so Minari can recover no environment; --variant redraws them"
            )
        storage.update_metadata(metadata)
    if namespace and namespace not in minari.namespace.list_local_namespaces():
        minari.namespace.create_namespace(namespace)


def _buffer(episode: Episode, note: Note) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of Minari's episode, and its metadata."""
    arrays = episode.arrays()
    metadata: dict[str, Any] = {"p3o": description_text(episode, arrays)}
    steps = episode.observation_count - 1
    rewards = arrays.get("rewards", np.full(episode.frames, np.nan))
    if not steps:
        raise BadInputError(f"episode {episode.short_id} is too short for Minari; delete it")
    if "rewards" not in arrays:
        note("some episodes have no rewards, which Minari requires, so they are NaN")
    if steps < episode.frames:
        note("some episodes have no last observation, so their last action is in their metadata")
        metadata |= {"last_action": arrays["actions"][-1], "last_reward": rewards[-1]}
    # Minari expects a row of every info for each observation, and so one after the last action.
    infos = {name: arrays[name] for name in STORE_ARRAYS if name in arrays}
    infos = {name: np.concatenate([rows, rows[-1:]]) for name, rows in infos.items()}
    infos["usable"] = np.append(episode.usable(), False)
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
        "infos": {name: rows[: steps + 1] for name, rows in infos.items()},
    }
    return buffer, metadata


def is_dataset(folder: Path) -> bool:
    """Whether this is the `data` folder of a dataset."""
    stored = (folder / _DATA_FILE).exists() or (folder / "0" / METADATA).exists()
    return (folder / METADATA).is_file() and stored


def read(folder: Path, note: Note, ignore: Note) -> Iterator[Table]:
    storages = _minari().dataset.minari_storage.MinariStorage
    try:
        metadata = storages.read_raw_metadata(folder)
        # Without these, Minari would run whatever code the dataset names as its environment.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("it does not state its observation and action spaces")
        storage = storages.read(folder)
        if storage.jpeg_encoding:
            note(f"{folder}: Minari saved these frames as JPEG, so they are not exact")
        spec = msgspec.json.decode(metadata.get("env_spec") or "{}", type=dict)
        for index in range(storage.total_episodes):
            (episode,), (about,) = (
                storage.get_episodes([index]),
                storage.get_episode_metadata([index]),
            )
            table = _table(f"{folder}: episode {index}", episode, about, ignore)
            _undo_wrappers(table, spec, storage.action_space, note)
            yield table
    except BadInputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        cause = " ".join(str(error).split()) or "its parts do not match"
        raise BadInputError(f"{folder}: Minari cannot read this dataset: {cause}") from None


def _table(name: str, episode: dict[str, Any], about: dict[str, Any], ignore: Note) -> Table:
    fields = {key: episode[key] for key in ("observations", "actions", "rewards")}
    fields |= {key: about[key] for key in ("seed", "p3o") if about.get(key) is not None}
    if "last_action" in about:
        fields["actions"] = np.vstack([fields["actions"], about["last_action"]])
        fields["rewards"] = np.append(fields["rewards"], about["last_reward"])
    for key, rows in (episode["infos"] or {}).items():
        if "p3o" in about and key in (*STORE_ARRAYS, "usable"):
            fields[key] = rows[: len(fields["actions"]) + (key == "poses")]
        else:
            ignore(f"infos/{key}")
    if np.isnan(fields["rewards"]).all():
        del fields["rewards"]
    if "observations" not in (columns := name_columns(name, fields, ignore)):
        raise BadInputError(f"{name} has observations that are not images; record the frames")
    return Table(name, columns, one_episode=True)


def _undo_wrappers(table: Table, spec: dict[str, Any], space: Any, note: Note) -> None:
    """Recover CarRacing's own actions, rewards and frame rate from those of a wrapped environment.

    The wrappers are only read from the dataset's description. None of them is imported.
    """
    low, high, clip = getattr(space, "low", LOW), getattr(space, "high", HIGH), False
    for wrapper in spec.get("additional_wrappers") or ():
        name, arguments = str(wrapper["name"]), wrapper["kwargs"] or {}
        if skips := [arguments[key] for key in _SKIP_ARGUMENTS if key in arguments]:
            table.stride = (table.stride or 1) * int(skips[0])
        elif name == "RescaleAction":
            low, high = arguments.get("min_action", low), arguments.get("max_action", high)
        elif name == "ClipAction":
            clip = True
        elif re.search("skip|repeat", name, re.IGNORECASE):
            table.stride_unknown = True
        elif "action" in name.lower():
            # Its discrete actions need the user's mapping. Its continuous ones can't be recovered.
            if not isinstance(space, gymnasium.spaces.Discrete):
                raise BadInputError(
                    f"{table.name} was recorded through {name}, which changed its actions in an "
                    "unknown way; save the actions that CarRacing received"
                )
            spec = {}
        elif "reward" in name.lower():
            table.columns.pop("rewards", None)
            note(f"{name} changed the rewards, so they are left out")
    actions = table.columns["actions"]
    if isinstance(space, gymnasium.spaces.Discrete):
        if spec.get("id") == "CarRacing-v3" and spec["kwargs"].get("continuous") is False:
            table.action_map = GYMNASIUM_ACTIONS
    elif np.shape(actions)[1:] == (3,):
        low, high = np.asarray(low, float), np.asarray(high, float)
        if np.isfinite(high - low).all() and not (np.all(low == LOW) and np.all(high == HIGH)):
            actions = LOW + (actions - low) * (HIGH - LOW) / (high - low)
            note("actions were rescaled from the dataset's range to CarRacing's")
        table.columns["actions"] = np.clip(actions, LOW, HIGH) if clip else actions
