"""The maps, masks, cut-outs and report that `predict` writes for a saliency model."""

from collections.abc import Iterable

from visionkit.media.images import write_image
from visionkit.reports.pages import Section, embed, write_page
from visionkit.runtime.destination import SHOWN, Destination
from visionkit.runtime.drawing import with_pictures
from visionkit.saliency.prediction.pipeline import SaliencyPipeline, SaliencyResult


def write_predictions(results: Iterable[SaliencyResult], destination: Destination, pipeline: SaliencyPipeline) -> str:
    written, pictures = 0, list[tuple[str, str]]()
    for result in with_pictures(results, destination):
        name = f"{destination.stem(result)}.png"
        with destination.attempt(result.name):
            write_image(destination.folder / "maps" / name, result.levels)
            written += 1
            if destination.pictures:
                write_image(destination.folder / "masks" / name, result.mask)
                write_image(destination.folder / "cutouts" / name, result.cutout())
        if destination.pictures and len(pictures) < SHOWN and not result.frame:
            pictures.append((f"{result.name}: {result.mask.mean():.0%} salient", embed(result.plot(), 480)))
    note = f"What is not salient is dimmed. Up to {SHOWN} files are shown, and of a clip its first frame."
    notes = [*([note] if pictures else []), *destination.notes, *destination.failures]
    summary = f"Saliency maps of {written} image(s)"
    write_page(destination.folder / "report.html", summary, [Section("Pictures", notes, pictures=pictures)])
    return summary
