"""The names that official YOLOv7-E6E state dicts give to our layers."""

from collections.abc import Mapping

from torch import Tensor

HEAD = 265


def layer_names() -> dict[str, str]:
    """Each official layer, such as "3" or "265.m.0", and the path of the same layer in `YOLOv7`."""
    names = {1: "backbone.stem.1", 112: "neck.spp"}
    eelans = {}
    for stage, index in enumerate((2, 24, 46, 68, 90)):
        names[index] = f"backbone.stages.{stage}.0"
        eelans[index + 1] = f"backbone.stages.{stage}.1"
    for level, index in enumerate((163, 138, 113)):
        names |= {index: f"neck.top_down.{level}.reduce", index + 2: f"neck.top_down.{level}.lateral"}
        eelans[index + 4] = f"neck.top_down.{level}.eelan"
    for step, index in enumerate((188, 211, 234)):
        names[index] = f"neck.bottom_up.{step}.down"
        eelans[index + 2] = f"neck.bottom_up.{step}.eelan"
    for index, path in eelans.items():
        for start, branch in ((index, f"{path}.first"), (index + 10, f"{path}.second")):
            names |= {start: f"{branch}.a", start + 1: f"{branch}.b", start + 9: f"{branch}.exit"}
            names |= {start + 2 + link: f"{branch}.chain.{link}" for link in range(6)}
    heads: dict[str, str] = {}
    for level in range(4):
        names |= {257 + level: f"lead.convs.{level}", 261 + level: f"auxiliary.convs.{level}"}
        heads |= {
            f"{HEAD}.ia.{level}": f"lead.outputs.{level}.add",
            f"{HEAD}.m.{level}": f"lead.outputs.{level}.conv",
            f"{HEAD}.im.{level}": f"lead.outputs.{level}.multiply",
            f"{HEAD}.m2.{level}": f"auxiliary.outputs.{level}",
        }
    return {str(index): name for index, name in names.items()} | heads


def from_official(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of an official training network, renamed for `YOLOv7.load_state_dict`."""
    names = layer_names()
    renamed = {"anchors": state[f"model.{HEAD}.anchor_grid"].reshape(4, 3, 2)}
    for key, value in state.items():
        parts = key.split(".")[1:]
        if not parts[-1].startswith("anchor"):
            cut = 3 if parts[0] == str(HEAD) else 1
            renamed[".".join([names[".".join(parts[:cut])], *parts[cut:]])] = value
    return renamed
