"""The description that is exported with an episode, so that importing it can restore it."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p3o_datasets.formats.table import Table, to_array
from p3o_datasets.store import schema
from p3o_datasets.store.episode import Arrays, Episode
from p3o_datasets.store.labels import Labels
from p3o_datasets.store.schema import DamagedError, Info
from p3o_teleop.errors import BadInputError

STORE_ARRAYS = ("times", "drivers", "poses")
"""The arrays of an episode for which other formats have no name."""


class Description(Struct, frozen=True, forbid_unknown_fields=True):
    info: Info
    labels: Labels
    digest: str = ""
    """The hash of the arrays, which shows whether they were edited after the export."""


def digest_of(arrays: Mapping[str, NDArray[Any] | Iterable[NDArray[Any]]]) -> str:
    """Hash arrays, each of which may be given whole or in chunks."""
    digest = hashlib.sha256()
    for _, array in sorted(arrays.items()):
        for chunk in [array] if isinstance(array, np.ndarray) else array:
            digest.update(np.ascontiguousarray(chunk).data)
    return digest.hexdigest()


def description_of(episode: Episode, arrays: Arrays) -> Description:
    return Description(episode.info, episode.labels, digest_of(arrays))


def description_text(episode: Episode, arrays: Arrays) -> str:
    return schema.seal(description_of(episode, arrays)).decode()


def read_description(table: Table) -> Description | None:
    """Return the description that p3o exported with this table, if there is one."""
    value = table.columns.get("p3o")
    if value is None or isinstance(value, Description):
        return value
    try:
        text = value if isinstance(value, str) else str(to_array(value, "p3o").item())
        description = schema.unseal(text.encode(), Description)
        description.labels.require_within(description.info.frames)
    except (DamagedError, ValueError) as error:
        raise BadInputError(
            f'{table.name}: the description in "p3o" {error}; export the episode again, '
            "or remove that key to import it without its labels"
        ) from None
    return description
