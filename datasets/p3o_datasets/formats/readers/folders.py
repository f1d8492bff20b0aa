"""Reads recordings with a file for each frame: numbered npy pairs, or images with a CSV file."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from p3o_datasets.formats.readers.arrays import read_plain
from p3o_datasets.formats.table import (
    CONTROLS,
    Note,
    NotEpisodesError,
    Table,
    has_actions,
    name_columns,
    natural_order,
    standard_name,
    to_numbers,
)
from p3o_teleop.envs.frames import SIDES
from p3o_teleop.errors import BadInputError

NUMBERED_NPY = re.compile(r"(observation|action)_([0-9]{1,18})\.npy", re.IGNORECASE)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
CSV_BYTES_LIMIT = 256 * 2**20
_ROWS_ABOVE_HEADER = 50


def read_array_file(path: Path) -> NDArray[Any]:
    """Read a whole npy file, or an image."""
    if path.suffix.lower() == ".npy":
        try:
            with ExitStack() as files:
                return to_numbers(read_plain(path, files), "its values")
        except BadInputError as error:
            raise BadInputError(f"{path}: {error}") from None
        except (EOFError, ValueError):
            raise BadInputError(f"{path} is truncated or damaged; copy or save it again") from None
    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP")) as image:
            if max(image.size) > SIDES[-1]:
                raise ValueError(f"it is larger than {SIDES[-1]:,} pixels a side")
            if image.mode == "I;16":
                return np.asarray(np.asarray(image) / 65535)
            plain = image.mode in ("L", "RGB")
            return np.asarray(image if plain else image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInputError(f"{path} cannot be read as an image: {error}") from None


def read_numbered(paths: Sequence[Path]) -> Table:
    """Read one folder's `observation_N.npy` and `action_N.npy` files."""
    pairs: dict[int, dict[str, Path]] = {}
    for path in paths:
        kind, number = NUMBERED_NPY.findall(path.name)[0]
        twin = pairs.setdefault(int(number), {}).setdefault(kind.lower(), path)
        if twin != path:
            raise BadInputError(f"{path} has the same number as {twin.name}; remove one")
    steps, actions = sorted(pairs), []
    for pair in map(pairs.__getitem__, steps):
        if len(pair) == 1:
            ((kind, path),) = pair.items()
            other = ("action" if kind == "observation" else "observation") + path.name[len(kind) :]
            raise BadInputError(f"{path} is unpaired; add {other} or remove this file")
        actions.append(read_array_file(pair["action"]))
        if actions[-1].shape != actions[0].shape:
            raise BadInputError(
                f"{pair['action']} has shape {actions[-1].shape}, but the first action has "
                f"{actions[0].shape}; correct it"
            )
    observations = [pairs[step]["observation"] for step in steps]
    columns = {"observations": observations, "actions": np.array(actions), "steps": steps}
    return Table(str(paths[0].parent), columns, skip_blank_frames=True)


def locate_images(table: Table, folder: Path) -> None:
    """Replace the file names in a table's observations by the paths of those images."""
    homes: dict[PureWindowsPath, Path | None] = {}
    for row, text in enumerate(table.columns["observations"][:], 1):
        name = PureWindowsPath(str(text))  # This takes both kinds of slash.
        if name.parent not in homes:
            homes[name.parent] = _find_home(name, folder, Path(table.name).stem)
        if (home := homes[name.parent]) is None or not (home / name.name).is_file():
            raise BadInputError(
                f'{table.name}: the image "{text}" of step {row} is not in {folder.resolve()}; '
                "add the file, or give its path from that folder"
            )
        table.files.append(home / name.name)
    table.columns["observations"] = table.files


def _find_home(name: PureWindowsPath, folder: Path, stem: str) -> Path | None:
    """Find the folder that holds an image, whose path may come from another computer."""
    parents = [part for part in name.parent.parts[bool(name.anchor) :] if part != ".."]
    tails = [folder.joinpath(*parents[start:]) for start in range(len(parents) + 1)]
    homes = [each for each in (*tails, folder / stem) if (each / name.name).is_file()]
    if homes or parents:
        return next(iter(homes), None)
    homes = [each for each in _subfolders(folder) if (each / name.name).is_file()]
    return homes[0] if len(homes) == 1 else None


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def read_csv(path: Path, ignore: Note) -> Table:
    """Read a CSV file of actions, and find the images that go with its rows."""
    header, rows = _read_rows(path)
    fields: dict[str, Any] = {}
    for index, key in enumerate(header):
        cells = [(line, row[index] if index < len(row) else "") for line, row in rows]
        if key in fields and standard_name(key):
            raise BadInputError(f'{path} has two columns named "{key}"; remove one')
        if key or any(cell for _, cell in cells):
            fields[key or f"column {index + 1}"] = _parse_column(path, key, cells)
    table = Table(str(path), name_columns(str(path), fields, ignore))
    if "observations" in table.columns:
        locate_images(table, path.parent)
    else:
        table.files = table.columns["observations"] = _images_beside(path, table.columns)
    _order_by_step(table)
    return table


def _read_rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header, and each row below it that is not empty, with its line number."""
    if path.stat().st_size > CSV_BYTES_LIMIT:
        raise BadInputError(f"{path} is larger than 256 MiB; split it")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise NotEpisodesError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        try:
            above = (row for _, row in islice(lines, _ROWS_ABOVE_HEADER))
            header = next((row for row in above if has_actions([*map(standard_name, row)])), None)
            rows = [(line, row) for line, row in lines if any(row)] if header else []
        except csv.Error as error:
            raise NotEpisodesError(f"{path}: line {reader.line_num} is not CSV: {error}") from None
        if header:
            if not rows:
                raise BadInputError(f"{path} has no rows below its header; save it again")
            for line, row in rows:
                if any(row[len(header) :]):
                    raise BadInputError(
                        f"{path}: line {line} has more values than the header has names; "
                        "if numbers have decimal commas, separate the columns with semicolons"
                    )
            return header, rows
    raise NotEpisodesError(
        f'{path} has no header that names "steer", "gas" and "brake", or "action"; add one'
    )


def _parse_column(path: Path, key: str, cells: list[tuple[int, str]]) -> list[Any]:
    name, first = standard_name(key), cells[0][1]
    if name == "observations" and re.fullmatch(r"[0-9]+(\.0)?", first):
        name = "steps"
    if name in (None, "observations", "next_observations", "episode_ids") or (
        name == "actions" and first[:1].isalpha()
    ):
        return [cell for _, cell in cells]
    values = []
    for line, cell in cells:
        try:
            values.append(_parse_cell(cell, name))
        except ValueError:
            example = "0.5" if name in (*CONTROLS, "rewards") else "1"
            raise BadInputError(
                f'{path}: line {line} has "{cell}" in column "{key}"; '
                f"write a number such as {example}, or remove the line"
            ) from None
    return values


def _parse_cell(cell: str, column: str | None) -> float | list[float]:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").lower()
    if column == "actions" and text.startswith(("[", "(")):  # A whole action was printed.
        return [float(each) for each in text.strip("[]()").replace(",", " ").split()]
    if text in ("true", "false"):
        return int(text == "true")
    if re.fullmatch("[0-9]{1,19}", text):
        return int(text)
    # In a count, "1,000" and "1.000" could have a thousands separator or a decimal point.
    if column in ("steps", "seed") and re.search(r"[.,][0-9]{3}$", text):
        raise ValueError(text)
    if not np.isfinite(number := float(text.replace(",", "."))):
        raise ValueError(text)
    return number


def _file_number(path: Path) -> int | None:
    """Return the frame number in a name such as `lap2_0015.png`, but not a time stamp."""
    numbers = re.findall("[0-9]+", path.stem)
    return int(numbers[-1]) if 1 <= len(numbers) <= 2 and int(numbers[-1]) < 10**8 else None


def _images_beside(path: Path, columns: dict[str, Any]) -> list[Path]:
    """Find the images of a CSV file that does not name them, beside it or in one subfolder."""

    def images(folder: Path) -> list[Path]:
        found = (each for each in folder.glob("[!.]*") if each.suffix.lower() in IMAGE_SUFFIXES)
        return sorted(found, key=natural_order)

    candidates = [each for each in map(images, [path.parent, *_subfolders(path.parent)]) if each]
    found = images(path.with_suffix("")) or max(candidates, key=len, default=[])
    if not found:
        raise NotEpisodesError(f"{path} has actions, but no images are beside it; add the frames")
    if found[0].parent != path.with_suffix("") and sum(len(each) > 9 for each in candidates) > 1:
        raise BadInputError(
            f'{path}: several folders of images could be its own; add a column "image"'
        )
    numbered, steps = {_file_number(each): each for each in found}, columns.get("steps")
    if steps and len(numbered) == len(found) and set(steps) <= set(numbered):
        same_run = len(found) == len(steps) + 1 and steps == list(numbered)[:-1]
        if len(set(steps)) == len(steps) and not same_run:
            return [numbered[step] for step in steps]
    return found


def _order_by_step(table: Table) -> None:
    """Number the rows by their images' names, and undo any sorting done in a spreadsheet."""
    columns = table.columns
    rows = len(columns.get("actions") or columns["steer"])
    steps = columns.get("steps") or [_file_number(path) for path in table.files[:rows]]
    if None in steps or len(steps) != rows:
        return
    columns["steps"] = steps
    episodes = [natural_order(each) for each in columns.get("episode_ids", [""] * rows)]
    keys = list(zip(episodes, steps, strict=True))
    if len(table.files) == rows and len({(*episode, step) for episode, step in keys}) == rows:
        order = sorted(range(rows), key=keys.__getitem__)
        table.columns = {name: [column[row] for row in order] for name, column in columns.items()}
