"""Videos as recorders write them, whole and cut."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import picture, put
from PIL import Image

from visionkit.errors import FileError
from visionkit.media.clips import read_clip, writing_video
from visionkit.media.files import list_sources

FRAMES = [picture(seed) for seed in range(20)]


class Pipe(io.BytesIO):
    """A live recorder cannot go back to fill in lengths."""

    def seekable(self):
        return False


def record(container, codec, options=None, live=False, frames=FRAMES, times=None, sound=0, prepare=None):
    """The bytes of a video at 10 frames a second, with `sound` seconds of silence."""
    content = Pipe() if live else io.BytesIO()
    with av.open(content, "w", format=container, container_options=options or {}) as file:
        stream = file.add_stream(codec, 25 if codec == "mpeg2video" else 10)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.gop_size = "yuvj420p" if codec == "mjpeg" else "yuv420p", 6
        if prepare:
            prepare(stream)
        audio = file.add_stream("mp2", 32000) if sound else None
        for position, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = times[position] if times else position
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 32000 * sound), np.int16), format="s16", layout="mono")
            silence.sample_rate, silence.pts = 32000, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return content.getvalue()


RECORDINGS = {
    "a.avi": ("avi", "mjpeg"),
    "mpeg4.avi": ("avi", "mpeg4"),
    "piped.avi": ("avi", "mjpeg", None, True),
    "a.mkv": ("matroska", "mpeg4"),
    "a.webm": ("webm", "libvpx"),
    "browser.webm": ("webm", "libvpx", {"live": "1"}, True),
    "a.mp4": ("mp4", "libx264"),
    "fragments.mp4": ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}, True),
    "a.wmv": ("asf", "wmv2"),
    "a.flv": ("flv", "flv"),
}


def read_frames(path):
    return [pixels for _, pixels in read_clip(path)]


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_cut_video_does_not_count_as_whole(tmp_path, name):
    content = record(*RECORDINGS[name])
    assert len(read_frames(put(tmp_path / name, content))) == len(FRAMES)
    for fraction in (0.3, 0.5, 0.8):
        with pytest.raises(FileError, match="cut short"):
            read_frames(put(tmp_path / name, content[: int(fraction * len(content))]))


def test_an_mp4_with_its_index_first_gives_its_frames_and_then_the_error(tmp_path):
    whole, frames = tmp_path / "whole.mp4", []
    with (
        av.open(io.BytesIO(record("mp4", "mpeg4"))) as old,
        av.open(whole, "w", container_options={"movflags": "faststart"}) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    with av.open(whole) as file:
        boundary = file.streams.video[0].index_entries[10].pos
    with pytest.raises(FileError, match="cut short: the file ends after 10 frames"):
        frames.extend(read_clip(put(tmp_path / "cut.mp4", whole.read_bytes()[:boundary])))
    assert len(frames) == 10


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.webm"])
def test_a_download_whose_second_half_is_still_zeros(tmp_path, name):
    content = record(*RECORDINGS[name])
    with pytest.raises(FileError, match="cut short"):
        read_frames(put(tmp_path / name, content[: len(content) // 2].ljust(len(content), b"\0")))


@pytest.mark.parametrize("name", ["mpeg4.avi", "piped.avi", "a.mkv", "a.mp4", "fragments.mp4", "a.wmv"])
def test_dropped_frames_longer_sound_and_trailing_bytes_are_no_damage(tmp_path, name):
    gaps = [*range(10), *range(30, 60, 3)]
    content = record(*RECORDINGS[name], times=gaps, sound=9)
    for trailer in (b"", bytes(512), b"\x7f\xffcamera's own notes" * 4):
        assert len(read_frames(put(tmp_path / name, content + trailer))) == len(FRAMES)


def test_an_avi_with_a_wrong_length_or_no_index_has_all_its_frames(tmp_path):
    content = record("avi", "mjpeg")
    for changed in (b"RIFF" + struct.pack("<I", len(content)) + content[8:], content[: content.rindex(b"idx1")]):
        assert len(read_frames(put(tmp_path / "a.avi", changed))) == len(FRAMES)


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(4, 3), 128), (Fraction(2, 3), 64)])
@pytest.mark.parametrize(("container", "codec"), [("mp4", "libx264"), ("matroska", "mpeg4"), ("avi", "mpeg4")])
def test_pixels_are_made_square(tmp_path, container, codec, aspect, width):
    content = record(container, codec, prepare=lambda stream: setattr(stream.cctx, "sample_aspect_ratio", aspect))
    assert read_frames(put(tmp_path / "clip", content))[0].shape == (64, width, 3)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirrored):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[:16, :48] = 255
    content = record("mp4", "mpeg4", frames=[stored], prepare=lambda x: x.set_display_rotation(90 * turns, mirrored))
    expected = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(read_frames(put(tmp_path / "a.mp4", content))[0] > 128, expected > 128)


def test_clips_are_found_whatever_their_extension_and_the_rest_is_listed(tmp_path):
    stream = record("mpegts", "mpeg2video")
    clips = {"a.MTS": stream, "a.ts": stream, "a.mod": record("mpeg", "mpeg2video"), "a.cine": record("avi", "mjpeg")}
    clips |= {"a.3gp": record("mp4", "mpeg4"), "a.h264": record("h264", "libx264")}
    others = {"code.ts": "let a = 1;", "a.pdf": "%PDF-1.4", "noise.bin": np.random.default_rng(0).bytes(9999)}
    for name, content in (clips | others).items():
        put(tmp_path / name, content)
    put(tmp_path / "a.gif", FRAMES[0], save_all=True, append_images=list(map(Image.fromarray, FRAMES[1:])))
    sources = list_sources(tmp_path)
    assert {name: len(read_frames(path)) for name, path in sources.found.items()} == dict.fromkeys(
        [*clips, "a.gif"], 20
    )
    assert sources.passed_over == sorted(others) and "a.pdf" in sources.note


@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
def test_a_video_that_cannot_be_encoded_leaves_no_file(tmp_path, name):
    with pytest.raises(FileError, match="70000×20"), writing_video(tmp_path / name, 25, (70_000, 20)) as add:
        add(np.zeros((20, 70_000, 3), np.uint8))
    assert not list(tmp_path.iterdir())
