"""Finding the user's files, and writing ours so that no crash leaves half of one."""

import errno
import fnmatch
import json
import os
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from visionkit.errors import FileError, VisionkitError, suggest
from visionkit.media.signatures import holds_dicom, holds_image, holds_video


def _suffixes(words: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in words.split())


IMAGE_SUFFIXES = _suffixes(
    "apng avif bmp dib gif j2c j2k jfif jp2 jpe jpeg jpf jpg jpx mpo pbm pcx pfm pgm png pnm ppm qoi tga tif tiff webp"
)
PICTURE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}  # depth maps and masks may also be NumPy files
VIDEO_SUFFIXES = _suffixes("3g2 3gp asf avi dv flv m2t m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv vob webm wmv")
ANIMATION_SUFFIXES = _suffixes("apng gif webp")  # clips, if they hold several frames
DICOM_SUFFIXES = _suffixes("dcm dicom")
_TEXT_SUFFIXES = _suffixes("csv html json md txt xml yaml yml")  # never opened in search of a picture
JUNK = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"})
OUTPUT_MARKER = ".visionkit"  # marks our own outputs, whose pictures are never data


def canonical(name: str) -> str:
    """A name as it is compared: macOS decomposes accents and Hangul, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()


def existing(path: str | Path) -> Path:
    """The path, or an error that names the nearest one that exists."""
    path = Path(path).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return path
    missing = next(part for part in (path, *path.parents) if os.path.exists(part.parent))  # noqa: PTH110
    if os.path.islink(missing):  # noqa: PTH114
        raise FileError(missing, why_unreadable(missing))
    siblings = (entry.name for entry in missing.parent.glob("*"))
    raise VisionkitError(f"{path} does not exist.{suggest(missing.name, siblings)}")


def why_unreadable(path: Path, error: OSError | None = None) -> str:
    """Why a file could not be opened, in plain words."""
    try:
        path.stat()
    except OSError as cause:
        if cause.errno == errno.ELOOP:
            return "is a link that leads back to itself"
        if os.path.islink(path):  # noqa: PTH114
            return f"is a link to {path.readlink()}, which does not exist"
    return (error and error.strerror) or "cannot be read"


def walk(folder: Path) -> Iterator[Path]:
    """Each file under `folder`, in order of name, less hidden files, system litter and our own outputs."""
    return _glob(folder, ["**"], ())


def _glob(folder: Path, steps: Sequence[str], above: tuple[Path, ...], named: bool = True) -> Iterator[Path]:
    """The files that match the `steps` of a pattern. Wildcards enter no link loop, and none of our outputs.

    `above` are the real folders on the way here, and `named` is whether the user spelt this folder out.
    """
    step, *rest = steps
    real = folder.resolve()
    if not named and any(parent.is_relative_to(real) for parent in above):
        return
    if not _has_wildcard(step):
        if rest and os.path.isdir(folder / step):  # noqa: PTH112
            yield from _glob(folder / step, rest, (*above, real))
        elif not rest and os.path.isfile(folder / step):  # noqa: PTH113
            yield folder / step
        return
    entries = _entries(folder, named)
    if step == "**" and rest and entries:
        yield from _glob(folder, rest, above, named)
    for name, is_folder in entries:
        if step == "**" and is_folder:
            yield from _glob(folder / name, steps, (*above, real), named=False)
        elif is_folder and rest and fnmatch.fnmatch(name, step):
            yield from _glob(folder / name, rest, (*above, real), named=False)
        elif not is_folder and not rest and (step == "**" or fnmatch.fnmatch(name, step)):
            yield folder / name


def _has_wildcard(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _entries(folder: Path, named: bool) -> list[tuple[str, bool]]:
    """The user's entries in a folder, by name, each with whether it is a folder.

    After its first line, our marker lists the entries that are ours. If it lists none, the whole folder is ours, and is
    read only if the user `named` it.
    """
    try:
        entries = {
            entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 (a loop is none)
            for entry in os.scandir(folder)
        }
        ours = set(JUNK)
        if OUTPUT_MARKER in entries:
            listed = set((folder / OUTPUT_MARKER).read_text("utf-8", "surrogateescape").splitlines()[1:]) - {""}
            if not listed and not named:
                return []
            ours |= listed
    except OSError as error:
        raise FileError(folder, why_unreadable(folder, error)) from error
    return sorted(entry for entry in entries.items() if not entry[0].startswith((".", "~$")) and entry[0] not in ours)


def named_files(folder: Path) -> dict[str, Path]:
    """The files of `walk`, by their path below `folder`, with forward slashes."""
    depth = len(folder.parts)
    return {"/".join(path.parts[depth:]): path for path in walk(folder)}


def is_clip(path: Path) -> bool:
    """Whether a file is a video, an animation or DICOM. If its extension is unknown, its contents decide."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES or suffix in DICOM_SUFFIXES:
        return True
    if suffix in ANIMATION_SUFFIXES:
        return holds_image(path, animated=True)
    return _is_unknown(path) and (holds_dicom(path) or (not holds_image(path) and holds_video(path)))


def _is_unknown(path: Path) -> bool:
    suffix = path.suffix.lower()
    known = suffix in PICTURE_SUFFIXES or suffix in _TEXT_SUFFIXES or path.name.upper() == "DICOMDIR"
    return not known and os.path.isfile(path)  # noqa: PTH113


class Sources(NamedTuple):
    """The pictures, videos and DICOM files that were `found`, by relative path, and the names of the other files."""

    found: dict[str, Path]
    passed_over: list[str]

    @property
    def note(self) -> str:
        """A sentence on the files that were passed over, if any. Text files are named last."""
        names = sorted(self.passed_over, key=lambda name: Path(name).suffix.lower() in _TEXT_SUFFIXES)
        if not names:
            return ""
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        return f"Passed over {len(names)} file(s) that cannot be read as a picture, video or DICOM: {listed}."


def list_sources(source: str | Path) -> Sources:
    """What can be predicted on in a file, folder or glob pattern. A folder that links also lead to is read once."""
    if os.path.isfile(path := Path(source).expanduser()):  # noqa: PTH113
        return Sources({path.name: path}, [])
    sources = Sources({}, [])
    for name, file in _without_aliases(_find_files(source)).items():
        if file.suffix.lower() in IMAGE_SUFFIXES or is_clip(file) or (_is_unknown(file) and holds_image(file)):
            sources.found[name] = file
        else:
            sources.passed_over.append(name)
    if not sources.found:
        raise VisionkitError(f"No pictures, videos or DICOM files were found in {source}. {sources.note}".strip())
    return sources


def _without_aliases(files: dict[str, Path]) -> dict[str, Path]:
    folders = {file.parent for file in files.values()}
    direct_last = sorted(folders, key=lambda x: (sum(map(Path.is_symlink, (x, *x.parents))), x), reverse=True)
    kept = set({folder.resolve(): folder for folder in direct_last}.values())
    return {name: file for name, file in files.items() if file.parent in kept}


def find_sources(source: str | Path) -> dict[str, Path]:
    """`find_pictures`, with videos and DICOM files too."""
    return list_sources(source).found


def find_pictures(source: str | Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """The pictures in a file, folder or glob pattern, by their path below the folder that holds them all."""
    if os.path.isfile(path := Path(source).expanduser()):  # noqa: PTH113
        return {path.name: path}
    pictures = {name: file for name, file in _find_files(source).items() if file.suffix.lower() in suffixes}
    if not pictures:
        raise VisionkitError(f"No pictures (such as .png, .jpg, .bmp or .tif) were found in {source}.")
    return pictures


def _find_files(source: str | Path) -> dict[str, Path]:
    path = Path(source).expanduser()
    if os.path.lexists(path) or not _has_wildcard(str(source)):
        return named_files(existing(path))
    fixed = next(parent for parent in path.parents if os.path.isdir(parent))  # noqa: PTH112 (it may hold brackets)
    matches = {match.relative_to(fixed).as_posix(): match for match in _glob(fixed, path.relative_to(fixed).parts, ())}
    return dict(sorted(matches.items()))


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """A scratch path to write to. It takes the place of `path`, in one step, only if the block succeeds.

    `sync` waits for the disk first, so that the file also survives a power cut. Of two writers, the later wins.
    """
    scratch = path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.partial")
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
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
