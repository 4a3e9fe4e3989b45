"""The folder `pictures`: each result drawn on its image."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby

from visionkit.media.clips import writing_video
from visionkit.media.images import write_image
from visionkit.media.pixels import shrink, size_of
from visionkit.runtime.destination import Destination
from visionkit.runtime.pipeline import R

# The longest side in pixels: what JPEG holds, what players show, and what a page needs.
_LONGEST = {".jpg": 65_000, ".mp4": 4096, ".webm": 640}


def with_pictures(results: Iterable[R], destination: Destination, videos: Sequence[str] = (".mp4",)) -> Iterator[R]:
    """The same results, drawn on the way: a still as a picture, and a clip as one video for each suffix."""
    if not destination.pictures:
        yield from results
        return
    for name, own in groupby(results, lambda result: result.name):
        with destination.attempt(name), ExitStack() as files:
            writers = {}
            for result in own:
                yield result
                drawn = result.plot()
                if not result.clip or result.frame is None:
                    write_image(destination.picture(name, ".jpg"), shrink(drawn, _LONGEST[".jpg"]))
                    continue
                for suffix in videos:
                    frame, path = shrink(drawn, _LONGEST[suffix]), destination.picture(name, suffix)
                    if suffix not in writers:
                        writers[suffix] = files.enter_context(writing_video(path, result.clip.rate, size_of(frame)))
                    writers[suffix](frame)
        yield from own  # noqa: B031 (what is left after a failure)
