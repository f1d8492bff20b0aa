"""Runs a user's own code, named as FILE.py:NAME."""

import ast
import hashlib
import runpy
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.utils.files import user_path

Made = TypeVar("Made")

_OUR_PACKAGES = "p3o_teleop", "p3o_datasets", "p3o_recorder", "p3o_trainer"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_plugin(name: object) -> bool:
    return str(name).rpartition(":")[0].endswith(".py")


def find_plugin(name: str) -> tuple[Path, str]:
    """Return the FILE and the NAME, without running anything."""
    typed, _, factory = name.rpartition(":")
    file = user_path(typed)
    if not file.is_file():
        raise BadInputError(f"{file}: no such file; check the path")
    return file, factory


def _allow_imports_beside(file: Path) -> None:
    """As under `python FILE.py`, it can import the files beside it. They come last in the path."""
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)


def load_plugin(name: str, expected: type[Made]) -> Made:
    """Return what `NAME()` returns. An error in the user's code keeps its traceback."""
    file, factory = find_plugin(name)
    _allow_imports_beside(file)
    defined = {key: value for key, value in runpy.run_path(str(file)).items() if callable(value)}
    if factory not in defined:
        raise BadInputError(f'{file} defines no "{factory}"; {suggest(factory, defined)}')
    made = defined[factory]()
    if not isinstance(made, expected):
        found = type(made).__name__
        raise BadInputError(f"{name}() returned a {found}; it must return a {expected.__name__}")
    return made


@contextmanager
def isolated_imports() -> Iterator[None]:
    """Forget the user's modules afterwards, so that the next plug-in imports its own afresh."""
    path, before = sys.path.copy(), set(sys.modules)
    try:
        yield
    finally:
        for name in [each for each in sys.modules.keys() - before if _is_user_module(each)]:
            del sys.modules[name]
        sys.path[:] = path


def _is_user_module(name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(_is_user_code(name, place) for place in places)


class SourceFile(NamedTuple):
    root: str
    """The folder of the import path in which it was found."""
    name: str
    """Its path from that folder, with forward slashes."""
    content: bytes


class PluginCode(NamedTuple):
    """A plug-in's file, and then each of the user's files that it imports, even indirectly."""

    factory: str
    files: tuple[SourceFile, ...]

    @classmethod
    def read(cls, name: str) -> Self:
        """Call this after `load_plugin` if the file may change the import path itself."""
        file, factory = find_plugin(name)
        _allow_imports_beside(main := file.resolve())
        files, seen = [SourceFile(str(main.parent), main.name, main.read_bytes())], {main}
        for each in files:  # The list grows as imports are found.
            for module in _imported_names(each):
                for root, path in _user_files(module):
                    if path not in seen:
                        seen.add(path)
                        relative = path.relative_to(root).as_posix()
                        files.append(SourceFile(str(root), relative, path.read_bytes()))
        return cls(factory, tuple(files))

    @property
    def digest(self) -> str:
        hashes = (hashlib.sha256(each.content).digest() for each in self.files)
        return hashlib.sha256(b"".join(hashes)).hexdigest()

    def install(self, folder: Path) -> str:
        """Put this exact code on the import path, and return its FILE.py:NAME.

        The original files are used if they are here and unchanged, so that they still find any
        data beside them. Otherwise copies are written into `folder`.
        """
        originals = {Path(each.root, each.name): each.content for each in self.files}
        roots = list(dict.fromkeys(each.root for each in self.files))
        if not all(path.is_file() and path.read_bytes() == old for path, old in originals.items()):
            roots = [str(folder)]
            for each in self.files:
                (folder / each.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / each.name).write_bytes(each.content)
            sys.path.insert(0, roots[0])
        sys.path += [root for root in roots if root not in sys.path]
        return f"{Path(roots[0], self.files[0].name)}:{self.factory}"


def _imported_names(file: SourceFile) -> Iterator[str]:
    """Yield what may be a module, from every import statement and `import_module("name")`."""
    package = file.name.split("/")[:-1]
    try:
        tree = ast.parse(file.content)
    except SyntaxError:  # Python reports it if the file is ever imported.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = package[: len(package) + 1 - level] if level else []
                yield from (".".join(filter(None, [*base, module, each.name])) for each in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def _user_files(module: str) -> Iterator[tuple[Path, Path]]:
    """Yield the import root and file of a module and of its packages, without importing them."""
    search: list[str] | None = None
    for depth, part in enumerate(module.split(".")):
        if not part or not (spec := PathFinder.find_spec(part, search)):
            return
        search = list(spec.submodule_search_locations or ())
        if spec.origin:
            if not spec.origin.endswith(".py") or not _is_user_code(module, spec.origin):
                return
            file = Path(spec.origin).absolute()
            yield file.parents[depth + bool(search)], file


def _is_user_code(module: str, location: str) -> bool:
    path = Path(location)
    return not (
        module.partition(".")[0] in _OUR_PACKAGES
        or path.is_relative_to(_STANDARD_LIBRARY)
        or {"site-packages", "dist-packages"}.intersection(path.parts)
        or any(each.name in _installed_in(each.parent) for each in (path, *path.parents))
    )


@cache
def _installed_in(folder: Path) -> set[str]:
    """Return the files and folders that pip put here, as `pip install --target` does."""
    records = (metadata.Distribution.at(each).files or () for each in folder.glob("*.dist-info"))
    return {file.parts[0] for record in records for file in record}
