"""A farm's records, as a spreadsheet saves them: a row per animal, whether it was pregnant, and its litter's size."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from visionkit.errors import FileError
from visionkit.media.files import DICOM_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, why_unreadable

RECORD_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".xls", ".xlsx", ".ods"})
MAX_BYTES = 20_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp949"]
_ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "1", "pregnant", "positive", "pos", "+"), True)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "f", "0", "not pregnant", "negative", "neg", "open", "empty"), False)
_UNKNOWN = {"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
# The words of each column's heading, the most telling first.
_HEADINGS = {
    "pregnant": (
        r"\bpregnant\b",
        r"\bpreg|\bin pig\b|\bgravid",
        r"\b(farrowed|positive|status|outcome|result|truth)\b",
    ),
    "litter": (
        r"\blitter ?size\b|\btotal born\b",
        r"\b(litter|born|piglets|fetuses|sacs)\b",
        r"\b(total|count)\b",
    ),
    "animal": (r"\b(animal|sow|gilt|pig|ewe|cow|mare|group|subject)\b", r"\b(id|tag|eartag|name|file|filename|clip)\b"),
}
_NOT_A_VALUE = (
    r"\b(date|days?|weeks?|weight|kg|age|breed|previous|notes?|comments?|not|non|dead|weaned|parity)\b"
    r"|\blitter (number|no|nr|id)\b"  # which of her litters it is
)
_LAYOUT = "Give it a heading row, such as: animal, pregnant, litter size"

_Rows = list[tuple[int, list[str]]]  # each with its line


class Record(NamedTuple):
    """None stands for what the file does not say. An animal that was not pregnant has a litter of 0."""

    animal: str
    pregnant: bool | None
    litter: int | None


class Records(list[Record]):
    """`headings` are those of the columns that were read, by what they were taken for."""

    def __init__(self, records: Iterable[Record], headings: dict[str, str]) -> None:
        super().__init__(records)
        self.headings = headings


def read_records(path: Path) -> Records:
    """Rows above the headings are passed over, and so are other columns, blank rows and exact repeats."""
    text = _read_text(path)
    tables = [table for separator in ",;\t| " if (table := _find_table(path, text, separator))]
    if not tables:
        raise FileError(path, f"has no columns for the animal and its pregnancy or litter. {_LAYOUT}")
    columns, (heading, *rows) = max(tables, key=lambda table: len(table[0]))
    records: dict[str, Record] = {}
    for line, cells in rows:
        values = {key: cells[position] if position < len(cells) else "" for key, position in columns.items()}
        if cells == heading[1] or not any(values.values()) or cells[0].startswith("# "):
            continue
        if re.fullmatch(r"(grand )?(total|sum|mean|average):?", values["animal"].casefold()):
            continue
        if any(cells[len(heading[1]) :]):
            raise FileError(path, "has more cells in this row than it has headings", line)
        try:
            record = _parse(**values)
        except ValueError as error:
            raise FileError(path, str(error), line) from error
        if records.setdefault(record.animal, record) != record:
            raise FileError(path, f"has two different rows for {record.animal}. Keep one row per animal", line)
    if not records:
        raise FileError(path, "lists no animal")
    return Records(records.values(), {key: heading[1][position] for key, position in columns.items()})


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FileError(path, f"is over the limit of {MAX_BYTES // 10**6} MB for records")
        text = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1).best()
    except OSError as error:
        raise FileError(path, why_unreadable(path, error)) from error
    if text is None or path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise FileError(path, "is not a text table. Save it from the spreadsheet as CSV")
    return str(text).replace("\ufeff", "").rstrip("\x1a\0")


def _find_table(path: Path, text: str, separator: str) -> tuple[dict[str, int], _Rows] | None:
    """The columns' positions, and the rows from the headings on, if this separator gives any."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
    except csv.Error:
        return None
    if separator == " " and re.search(r"[,;\t|]", text):
        return None
    for position, (line, cells) in enumerate(rows[:50]):
        columns = _find_columns(cells)
        if "animal" in columns and len(columns) > 1:
            if twins := next((own for own in columns.values() if len(own) > 1), None):
                names = " and ".join(f"'{cells[twin]}'" for twin in twins)
                raise FileError(path, f"has the columns {names}, and either could be meant. {_LAYOUT}", line)
            return {key: own[0] for key, own in columns.items()}, rows[position:]
    return None


def _find_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    spaced = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", x.replace("#", " no ")).strip().casefold() for x in cells)
    free = {position: words for position, words in enumerate(spaced) if not re.search(_NOT_A_VALUE, words)}
    columns = {}
    for key, patterns in _HEADINGS.items():
        for pattern in patterns:
            found = [at for at, words in free.items() if re.fullmatch(pattern, words)]
            if found := found or [at for at, words in free.items() if re.search(pattern, words)]:
                columns[key] = found
                free = {at: words for at, words in free.items() if at not in found}
                break
    return columns


def _parse(animal: str, pregnant: str = "", litter: str = "") -> Record:
    if not animal:
        raise ValueError("has a row without an animal's name")
    answer, size = _ANSWERS.get(_whole(pregnant).casefold()), None
    if answer is None and pregnant.casefold() not in _UNKNOWN:
        raise ValueError(f"says '{pregnant}' of {animal}'s pregnancy. Write yes or no, 1 or 0, or true or false")
    if litter.casefold() not in _UNKNOWN:
        if not re.fullmatch(r"\d{1,4}", _whole(litter)):
            raise ValueError(f"gives {animal} a litter of '{litter}'. Write a whole number, or leave it empty")
        size = int(_whole(litter))
    if answer is False and size:
        raise ValueError(f"says that {animal} was not pregnant, but had a litter of {size}")
    if answer is None and size is not None:
        answer = size > 0
    return Record(animal.removeprefix("'"), answer, 0 if answer is False else size)


def _whole(number: str) -> str:
    return re.sub(r"(?<=\d)[.,]0{1,2}$", "", unicodedata.normalize("NFKC", number).removeprefix("'"))


def match_animals(recorded: Iterable[str], predicted: Iterable[str]) -> dict[str, list[str]]:
    """The predicted names that each recorded name stands for, by the strictest likeness that gives any.

    >>> match_animals(["Sow 7", "12", "sow3"], ["monday/sow007.mp4", "sow12.avi", "sow31.mp4"])
    {'Sow 7': ['monday/sow007.mp4'], '12': ['sow12.avi']}
    """
    left, right, pairs = list(recorded), list(predicted), dict[str, list[str]]()
    rules: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, str),
        (_plain, _plain),
        (_plain, lambda name: _plain(name.rpartition("/")[2])),
        (_plain, _number),  # a bare ear tag
    ]
    for of_recorded, of_predicted in rules:
        candidates = defaultdict(list)
        for name in right:
            candidates[of_predicted(name)].append(name)
        pairs |= {name: candidates[key] for name in left if (key := of_recorded(name)) and key in candidates}
        taken = {name for names in pairs.values() for name in names}
        left, right = [name for name in left if name not in pairs], [name for name in right if name not in taken]
    return pairs


def _plain(name: str) -> str:
    """Without its extension, case, punctuation and leading zeros."""
    name = unicodedata.normalize("NFKC", name).casefold()
    stem, dot, suffix = name.rpartition(".")
    name = stem if dot + suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES | DICOM_SUFFIXES else _whole(name)
    return " ".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", name))


def _number(name: str) -> str:
    numbers = re.findall(r"\d+", _plain(name.rpartition("/")[2]))
    return numbers[0] if len(numbers) == 1 else ""
