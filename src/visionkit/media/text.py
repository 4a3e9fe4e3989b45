"""Label files and lists, with errors that name the file and line."""

import json
import os
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from visionkit.errors import FileError
from visionkit.media.files import why_unreadable

MAX_BYTES = 1_000_000_000


def _read(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise FileError(path, f"is over the limit of {MAX_BYTES // 10**9} GB for a label file")
            return file.readall()
    except OSError as error:
        raise FileError(path, why_unreadable(path, error)) from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    try:
        text = _read(path).decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text. Save it again as UTF-8") from error
    if "\0" in text:
        raise FileError(path, "holds zero bytes, as UTF-16 or a damaged file does. Save it again as UTF-8")
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except json.JSONDecodeError as error:
        raise FileError(path, f"is not valid JSON: {error.msg}" if error.doc else "is empty", error.lineno) from error
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text. Save it again as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"is not usable JSON: {error}") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a class named `no` or `01` keeps its name."""
    try:
        return yaml.load(_read(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise FileError(path, f"is not valid YAML: {error.problem}", line) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise FileError(path, "is not UTF-8 YAML. Save it again as UTF-8") from error


def read_xml(path: Path) -> Any:
    """The root element. Entities are never expanded or fetched."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(_read(path), parser)
    except etree.XMLSyntaxError as error:
        raise FileError(path, f"is not valid XML: {error.msg}", error.lineno) from error
    declarations: Any = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise FileError(path, "declares XML entities, which label files do not need and which can exhaust memory")
    return root
