"""The model card and the checksum that an ONNX or OpenVINO file carries. Reading them needs no torch."""

import hashlib
from pathlib import Path
from xml.etree import ElementTree

from visionkit.errors import FileError, import_extra
from visionkit.runtime.model_file import CARD_KEY, CHECKSUM_KEY, DAMAGED, ModelCard

_BLANK = b"sha256:" + b"0" * 64
_ZEROED = bytes(1 << 14)  # longer than any vector of zeros in a network


def metadata(card: ModelCard) -> dict[str, str]:
    """The entries to write into an export. `seal` then fills in the checksum."""
    return {CARD_KEY: card.to_json(), CHECKSUM_KEY: _BLANK.decode()}


def seal(path: Path) -> None:
    data = path.read_bytes()
    path.write_bytes(data.replace(_BLANK, _checksum(path, data).encode()))


def read_export_card(path: Path) -> ModelCard:
    """The card of an export that is whole."""
    if _is_xml(path) and not path.with_suffix(".bin").exists():
        raise FileError(path, f"needs {path.stem}.bin beside it")
    data = path.read_bytes()
    entries = _xml_entries(path, data) if _is_xml(path) else _onnx_entries(path, data)
    card = ModelCard.from_json(entries.get(CARD_KEY, ""), path)
    if stored := entries.get(CHECKSUM_KEY):
        if stored != _checksum(path, data.replace(stored.encode(), _BLANK)):
            raise FileError(path, f"is damaged or was changed: it does not match its checksum. {DAMAGED}")
    elif _ZEROED in (path.with_suffix(".bin").read_bytes() if _is_xml(path) else data):
        raise FileError(path, f"is damaged: some of its weights were zeroed. {DAMAGED}")
    return card


def _checksum(path: Path, data: bytes) -> str:
    """Of the file with its checksum blank, and of its .bin. XML counts without white space, which git may change."""
    digest = hashlib.sha256(data.translate(None, b" \t\r\n") if _is_xml(path) else data)
    if _is_xml(path):
        digest.update(path.with_suffix(".bin").read_bytes())
    return f"sha256:{digest.hexdigest()}"


def _is_xml(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def _xml_entries(path: Path, data: bytes) -> dict[str, str]:
    try:
        return {entry.tag: entry.get("value", "") for entry in ElementTree.fromstring(data).iterfind("rt_info/*")}
    except ElementTree.ParseError as error:
        raise FileError(path, "is damaged, or is no model") from error


def _onnx_entries(path: Path, data: bytes) -> dict[str, str]:
    onnx = import_extra("onnx", "onnx")
    try:
        return {entry.key: entry.value for entry in onnx.load_model_from_string(data).metadata_props}
    except Exception as error:  # protobuf's, which is no dependency of ours
        raise FileError(path, "is damaged, or is not an ONNX model") from error
