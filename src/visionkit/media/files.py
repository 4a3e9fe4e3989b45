"""Finding the user's files, and writing ours so that no crash leaves half of one."""

import glob
import json
import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from visionkit.errors import FileError, VisionkitError, suggest

IMAGE_SUFFIXES = frozenset({".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
PICTURE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}  # depth maps and masks may also be NumPy files
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
CLIP_SUFFIXES = VIDEO_SUFFIXES | {".dcm", ".dicom"}
JUNK = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"})
OUTPUT_MARKER = ".visionkit"  # marks our own output folders, whose pictures are never data


def canonical(name: str) -> str:
    """A name as it is compared: macOS decomposes accents and Hangul, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


def existing(path: str | Path) -> Path:
    """The path, or an error that names the nearest one that exists."""
    path = Path(path).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return path
    missing = next(part for part in (path, *path.parents) if os.path.exists(part.parent))  # noqa: PTH110
    siblings = (entry.name for entry in missing.parent.glob("*"))
    raise VisionkitError(f"{path} does not exist.{suggest(missing.name, siblings)}")


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Each file under `folder`, in order of name, less hidden files, system litter and our own output folders."""
    real = folder.resolve()
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if real in above or (above and any(entry.name == OUTPUT_MARKER for entry in entries)):
        return
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name in JUNK:
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def named_files(folder: Path) -> dict[str, Path]:
    """The files of `walk`, by their path below `folder`, with forward slashes."""
    depth = len(folder.parts)
    return {"/".join(path.parts[depth:]): path for path in walk(folder)}


def is_clip(path: Path) -> bool:
    """Whether a file is a video or DICOM. Scanners often give DICOM files no extension, or a number."""
    if path.suffix[1:].strip("0123456789") or path.name == "DICOMDIR" or not path.is_file():
        return path.suffix.lower() in CLIP_SUFFIXES
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def find_sources(source: str | Path) -> dict[str, Path]:
    """`find_pictures`, with videos and DICOM files too."""
    return find_pictures(source, IMAGE_SUFFIXES | CLIP_SUFFIXES, is_clip)


def find_pictures(
    source: str | Path, suffixes: frozenset[str] = IMAGE_SUFFIXES, also: Callable[[Path], bool] = lambda _: False
) -> dict[str, Path]:
    """The pictures in a file, folder or glob pattern, by their path below the folder that holds them all."""
    path = Path(source).expanduser()
    if not path.exists() and any(sign in str(source) for sign in "*?["):
        fixed = next(parent for parent in path.parents if parent.exists())  # may hold brackets, as plain text
        pattern = str(path.relative_to(fixed))
        matches = [fixed / name for name in sorted(glob.glob(pattern, root_dir=fixed, recursive=True))]  # noqa: PTH207
        matches = [match for match in matches if match.is_file() and JUNK.isdisjoint(match.parts)]
        found = {match.relative_to(fixed).as_posix(): match for match in matches}
    elif existing(path).is_dir():
        found = named_files(path)
    else:
        return {path.name: path}
    pictures = {name: file for name, file in found.items() if file.suffix.lower() in suffixes or also(file)}
    if not pictures:
        raise VisionkitError(f"No pictures ({', '.join(sorted(suffixes))}) were found in {source}.")
    return pictures


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """A scratch path to write to. It takes the place of `path`, in one step, only if the block succeeds.

    `sync` waits for the disk first, so that the file also survives a power cut.
    """
    scratch = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if sync:
            with scratch.open("rb+") as written:
                os.fsync(written)
        scratch.replace(path)
    except OSError as error:
        raise FileError(path, f"could not be written: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
