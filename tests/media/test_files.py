import errno

import pytest
from helpers import put

from visionkit import VisionkitError
from visionkit.media.files import OUTPUT_MARKER, find_pictures, find_sources, replacing, write_text
from visionkit.media.images import read_image
from visionkit.media.text import read_lines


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
    (root / "b/up").symlink_to(tmp_path)
    (root / "0_latest").symlink_to(root / "b")
    put(tmp_path / "outside.png", "")
    for source in (root, f"{root}/**", f"{root}/**/*.*", f"{root}/*/*.*"):
        assert list(find_sources(source)) == ["a/1.png", "b/2.BMP"]
    assert list(find_sources(f"{root}/runs/*/pictures/*.jpg")) == ["x/pictures/1.jpg"]


def test_outputs_among_the_users_files_hide_only_themselves(tmp_path):
    for name in ("1.png", "more/2.png", "pictures/1.jpg", "samples.png"):
        put(tmp_path / "scans" / name, "")
    put(tmp_path / "scans" / OUTPUT_MARKER, "These are ours:\npictures\nsamples.png\n")
    for source in (tmp_path, tmp_path / "scans", f"{tmp_path}/**/*.*g", f"{tmp_path}/scans/**/*.*g"):
        assert [path.name for path in find_sources(source).values()] == ["1.png", "2.png"]


def test_a_link_to_itself_gets_a_true_message(tmp_path):
    (link := tmp_path / "a.png").symlink_to(link)
    assert list(find_sources(tmp_path)) == ["a.png"]
    for read in (find_sources, read_image, read_lines):
        with pytest.raises(VisionkitError, match=r"a\.png: is a link that leads back to itself$"):
            read(link)


def test_a_long_name_and_two_writers(tmp_path):
    path = tmp_path / ("é" * 125)
    with replacing(path) as first, replacing(path) as second:
        first.write_text("first")
        second.write_text("second")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]
    with pytest.raises(VisionkitError, match="name too long"):
        write_text(tmp_path / ("a" * 256), "")
