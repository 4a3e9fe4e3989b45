"""Progress bars, shown only where they can be redrawn."""

from importlib.util import find_spec

from rich.console import Console
from rich.progress import Progress, ProgressColumn


def progress_bar(console: Console, *columns: ProgressColumn) -> Progress:
    """A bar that leaves nothing behind. In a notebook, rich draws it through ipywidgets."""
    shown = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    return Progress(*columns, console=console, transient=True, disable=not shown, refresh_per_second=2)
