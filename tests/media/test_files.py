import errno

import pytest
from helpers import put

from visionkit import VisionkitError
from visionkit.media.files import OUTPUT_MARKER, find_pictures, replacing


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    path = put(tmp_path / "model", "old")
    with pytest.raises(VisionkitError, match="No space left"), replacing(path) as scratch:
        scratch.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "old")]


def test_folders_and_patterns_pass_over_litter_outputs_and_link_loops(tmp_path):
    root = tmp_path / "scans [1]"
    for name in ("a/1.png", "a/._1.png", "b/2.BMP", "__MACOSX/a/1.png", "notes.txt"):
        put(root / name, "")
    assert list(find_pictures(f"{root}/**/*.png")) == ["a/1.png"]
    put(root / "runs/x/pictures/1.jpg", "")
    put(root / "runs/x" / OUTPUT_MARKER, "")
    (root / "a/loop").symlink_to(root)
    assert list(find_pictures(root)) == ["a/1.png", "b/2.BMP"]
