"""A store as one file, which `open_store` reads as it is."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from p3o_datasets.formats.common import Note
from p3o_datasets.store import codec, folder
from p3o_datasets.store.episode import Episode


def write(episodes: Iterable[Episode], path: Path, note: Note) -> None:
    with zipfile.ZipFile(path, "x") as archive:
        for key in folder.MARKERS:
            archive.writestr(key, folder.MARKER)
        for episode in episodes:
            episode.check()
            place = f"{folder.EPISODES}/{episode.id}"
            archive.writestr(folder.labels_key(episode.id), codec.seal(episode.labels))
            for key, data in folder.metadata_files(episode.info).items():
                archive.writestr(f"{place}/{key}", data)
            for key in episode.info.chunk_keys():
                archive.writestr(f"{place}/{key}", episode.read(key))
