"""From a model card to its network. Only the user decides which code runs: a card alone reaches no class but the
modules of torch.nn and visionkit."""

import copy
import importlib
import importlib.util
import inspect
import json
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from visionkit.blocks.plain import UNKNOWN, from_plain, untrained
from visionkit.errors import FileError, VisionkitError
from visionkit.runtime.model_file import Code, ModelCard
from visionkit.runtime.network import Network

_TRUSTED = ("torch.nn.", "visionkit.")


def build_network(
    card: ModelCard, network_type: type[nn.Module], own: nn.Module | type[nn.Module] | None = None, code: Code = ()
) -> nn.Module:
    """The card's network, without its weights. Nothing is downloaded.

    Args:
        card: What a model file says of its network.
        network_type: The task's own network class.
        own: The user's network: an instance, which is copied, or a class, which gets the card's arguments.
        code: The modules, .py files or classes that hold the user's classes.
    """
    if isinstance(own, nn.Module):
        return copy.deepcopy(own)
    if json.dumps(UNKNOWN) + ":" in json.dumps(card.arguments):
        raise VisionkitError(
            f"The model's {card.network} was built with arguments that could not be saved. "
            "Build it again in Python, and pass it as visionkit.load(file, network=my_network)."
        )
    sources = [_open(source) for source in _listed(code)]

    def resolve(name: str) -> Any:
        return untrained(_find_class(name, sources))

    if own is None:
        own = network_type if card.network == network_type.__name__ else _find_class(card.network, sources)
    network = untrained(own)(**from_plain(_without_pretrained(card.arguments), resolve))
    if isinstance(network, Network):
        network.arguments = copy.deepcopy(dict(card.arguments))
    return network


def load_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load every tensor. Only those that serve training alone may be missing."""
    missing, unexpected = network.load_state_dict(weights, strict=False)
    optional = getattr(network, "training_only", ())
    if faults := [*unexpected, *(key for key in missing if not key.startswith(optional))]:
        raise ValueError(f"{len(faults)} tensors are missing or unknown, such as {faults[0]}")


def _without_pretrained(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: False if key == "pretrained" else _without_pretrained(own) for key, own in value.items()}
    return [_without_pretrained(own) for own in value] if isinstance(value, list) else value


def _listed(code: Code) -> Sequence[Any]:
    if isinstance(code, str) and not Path(code).exists():
        return [word.strip() for word in code.strip("[]").split(",") if word.strip()]
    return code if isinstance(code, Sequence) and not isinstance(code, str) else [code] if code else []


def _open(source: str | Path | type | ModuleType) -> type | ModuleType:
    """Import what the user named. A module is also looked for in the working directory."""
    if isinstance(source, type | ModuleType):
        return source
    path = Path(source).expanduser().resolve()
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise FileError(Path(source), "does not exist. code= takes .py files and the names of modules")
    folder = os.fspath(path.parent if is_file else Path.cwd())
    sys.path.append(folder)
    try:
        importlib.invalidate_caches()
        return _import_file(path) if is_file else importlib.import_module(os.fspath(source))
    except (ImportError, SyntaxError, TypeError) as error:
        raise VisionkitError(f"Could not import code={source}: {error}.") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


def _import_file(path: Path) -> ModuleType:
    known = sys.modules.get(path.stem)
    if known and Path(getattr(known, "__file__", None) or "").resolve() == path:
        return known
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        if not known:
            del sys.modules[path.stem]
        raise
    return module


def _find_class(name: str, sources: Sequence[type | ModuleType]) -> type[nn.Module]:
    module, _, short = name.rpartition(".")
    if name.startswith(_TRUSTED) and (found := _imported(name, _TRUSTED)):
        return found
    # A file may have been renamed or run as a script, so its classes are also found by their short names.
    for source in sorted(sources, key=lambda source: source.__name__ != module):
        if isinstance(source, type):
            found = source if source.__name__ == short else None
        else:
            within = (f"{source.__name__}.",)
            found = _defined(getattr(source, short, None), within)
            if name.startswith(within) and hasattr(source, "__path__"):
                found = _imported(name, within)
        if found:
            return found
    if "<locals>" in name:
        remedy = f"It was defined inside a function, so pass the class in Python: code=[{short}]"
    elif module in ("", "__main__"):
        remedy = f"Add code=FILE.py, the file that defines it, or pass the class in Python: code=[{short}]"
    else:
        remedy = f"If you trust that code, add code={module} or code=PATH/TO/{module.rpartition('.')[2]}.py"
    lacking = "code= defines no nn.Module of that name" if sources else "loading runs only the code that you name"
    raise VisionkitError(
        f"The model needs the class {name}, which is not ours, and {lacking}. {remedy}. "
        "In Python, visionkit.load(file, network=my_network) works too."
    )


def _imported(name: str, within: tuple[str, ...]) -> type[nn.Module] | None:
    if ".__" in name:  # importing a package's __main__ would run it
        return None
    try:
        return _defined(pkgutil.resolve_name(name), within)
    except (ImportError, AttributeError, ValueError):
        return None


def _defined(found: Any, within: tuple[str, ...]) -> type[nn.Module] | None:
    """`found` if it is a module class that was defined in one of these packages, and not only imported there."""
    fits = inspect.isclass(found) and issubclass(found, nn.Module) and f"{found.__module__}.".startswith(within)
    return found if fits else None
