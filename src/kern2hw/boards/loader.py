"""Resolves a value of `--board`: a shipped board's name, a `.toml` file, or MODULE:CLASS."""

import json
import tomllib
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from kern2hw.boards.model import OPTIONAL_TABLES, Board
from kern2hw.errors import CompileError
from kern2hw.options import LINK_TRAITS, Options

type Table = dict[str, Any]  # in the format of a board file

RESOLVED_PATH = Path(__file__).with_name("resolved.json")


def list_boards() -> list[Board]:
    return [load_board(name) for name in _load_shipped_tables()]


def load_board(specifier: str | PathLike[str]) -> Board:
    """Load a shipped board, a `.toml` file or an Amaranth platform. Raises `CompileError`."""
    path, name = Path(specifier), str(specifier)
    is_file = path.suffix.lower() == ".toml"
    try:
        if is_file:
            return _create_board(*_read_board_file(path))
        if (table := _find_table(name, Path.cwd())) is not None:
            return _create_board(table, {})
    except OSError as error:
        raise CompileError(f"cannot read the board file {path}: {error.strerror}") from None
    except ValueError as error:
        raise CompileError(f"in the {'board file' if is_file else 'platform'} {name}: {error}") from None
    raise CompileError(f"unknown board '{name}'; give a .toml file, {_describe_bases()}")


def check_options(board: Board, options: Options) -> None:
    """Raise `CompileError` if `options` selects a link or a memory chip that `board` lacks."""
    if options.link not in LINK_TRAITS:
        raise CompileError(f"unknown link '{options.link}'; use {' or '.join(board.supported_links)}")
    for category, key, name, supported in (
        ("link", "links", options.link, board.supported_links),
        ("memory", "memories", options.memory.lower(), board.supported_memories),
    ):
        if OPTIONAL_TABLES.get(name) == key and name not in supported:
            owners = ", ".join(other for other, table in _load_shipped_tables().items() if name in table)
            raise CompileError(
                f"{category} '{name}' is not supported on {board.name}; use {' or '.join(supported)}, "
                f"or one of the boards {owners}. If the board has it, add a table [{name}] in a board file"
            )


def format_resolved_boards() -> str:
    """Return the contents of `resolved.json`, with a line for each top-level key of a board."""
    boards = {}
    for overlay in _load_overlays().values():
        if "name" in overlay:
            table = _resolve_platform(overlay["platform"], None) | {"name": overlay["name"]}
            rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
            boards[overlay["name"]] = f"{json.dumps(overlay['name'])}: {{\n{rows}\n}}"
    return "{\n" + ",\n".join(boards[name] for name in sorted(boards)) + "\n}\n"


@cache
def _load_shipped_tables() -> dict[str, Table]:
    tables: dict[str, Table] = json.loads(RESOLVED_PATH.read_bytes())
    return tables


def _describe_bases() -> str:
    return f"an Amaranth platform as MODULE:CLASS, or one of {', '.join(_load_shipped_tables())}"


def _find_table(specifier: str, search_directory: Path) -> Table | None:
    if ":" in specifier:
        return _resolve_platform(specifier, search_directory)
    return _load_shipped_tables().get(specifier.lower())


def _read_board_file(path: Path) -> tuple[Table, Table]:
    """Return the table of the file's `base`, which may be empty, and the file's own keys."""
    overrides = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    if (base := overrides.pop("base", None)) is None:
        return {}, overrides
    if (table := _find_table(str(base), path.parent)) is None:
        raise ValueError(f"base is {base!r}; expected {_describe_bases()}")
    return table, overrides


def _create_board(base: Table, overrides: Table) -> Board:
    """Merge `overrides` into `base`, and list the memories and links that have tables."""
    table = _merge_tables(base, overrides)
    for name, key in OPTIONAL_TABLES.items():
        if name in base and name not in overrides:
            is_unlisted = isinstance(overrides.get(key), list) and name not in overrides[key]
            is_incomplete = key == "memories" and not {"pins", "mhz"} <= base[name].keys()
            if is_unlisted or is_incomplete:
                del table[name]
    for key, builtin_names in (("memories", ["onchip"]), ("links", [])):
        names = [name for name in OPTIONAL_TABLES if OPTIONAL_TABLES[name] == key and name in table]
        table.setdefault(key, builtin_names + names)
    return Board.from_dict(table)


def _load_overlays() -> dict[str, Table]:
    """Return each platform's overlay by MODULE:CLASS: its file's common keys, and then its own."""
    overlays = {}
    for path in sorted(Path(__file__).with_name("overlays").glob("*.toml")):
        common = tomllib.loads(path.read_text("utf-8"))
        for variant in common.pop("platforms"):
            overlays[variant["platform"]] = _merge_tables(common, variant)
    return overlays


def _resolve_platform(specifier: str, search_directory: Path | None) -> Table:
    """Return the platform's table, with the overlay of its class or of the nearest base class."""
    from kern2hw.boards.platform_reader import create_platform, read_platform

    platform, overlays = create_platform(specifier, search_directory), _load_overlays()
    class_names = (f"{base.__module__}:{base.__qualname__}" for base in type(platform).__mro__)
    overlay = next((overlays[name] for name in class_names if name in overlays), {})
    table = read_platform(platform)
    # A subclass may remove a link that the overlay completes, or add its own pins for one that it defines.
    overlay = {
        key: value
        for key, value in overlay.items()
        if key != "platform" and (key not in ("uart", "ethernet") or (key in table) != ("pins" in value))
    }
    return _merge_tables(table, overlay) | {"name": specifier}


def _merge_tables(base: Table, overrides: Table) -> Table:
    merged = base | overrides
    for key in base.keys() & overrides.keys():
        if isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = _merge_tables(base[key], overrides[key])
    return merged
