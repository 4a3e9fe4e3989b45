"""What every public block promises."""

import copy
import inspect

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from visionkit import blocks
from visionkit.runtime.libraries import import_onnxruntime


def maps(*channels):
    return lambda batch, height, width: [torch.rand(batch, own, height, width) for own in channels]


# Each block's arguments, and its inputs for a batch size, height and width.
BLOCKS = {
    "ASPP": ((8, 6), maps(8)),
    "AsymmetricConv2d": ((8, 6), maps(8)),
    "AttentionConv2d": ((8, 6), maps(8)),
    "Backbone": (("resnet18", False, (4, 8)), maps(3)),
    "CSA": ((8,), maps(8)),
    "CapsuleRouting": ((1, 2), maps(16, 1)),
    "ChannelAttention": ((8,), maps(8)),
    "ConvNormAct": ((8, 6, 3, 2), maps(8)),
    "Down": ((8, 6), maps(8)),
    "DynamicConv2d": ((8, 6), maps(8)),
    "EELAN": ((8, 4, 4, 6, 2), maps(8)),
    "ELAN": ((8, 4, 4, 6, 2), maps(8)),
    "ImplicitAdd": ((8,), maps(8)),
    "ImplicitConv2d": ((8, 6), maps(8)),
    "ImplicitMultiply": ((8,), maps(8)),
    "Mish": ((), maps(8)),
    "PositionTable": ((8, 7), lambda *shape: [torch.rand(*shape, 8)]),
    "PrimaryCapsules": ((8, 2), maps(8)),
    "SPPCSPC": ((8, 6), maps(8)),
    "SiLU": ((), maps(8)),
    "Smish": ((), maps(8)),
    "SpaceToDepth": ((), maps(8)),
    "SpatialAttention": ((), maps(8)),
}


@pytest.fixture(params=BLOCKS)
def case(request):
    torch.manual_seed(0)
    arguments, inputs = BLOCKS[request.param]
    block = getattr(blocks, request.param)(*arguments).to(memory_format=torch.channels_last)
    block(*inputs(4, 9, 9))  # so that batch norm has statistics
    return block.eval(), inputs


def test_every_public_block_is_listed_and_documented():
    public = {name: getattr(blocks, name) for name in blocks.__all__}
    assert BLOCKS.keys() == {name for name, x in public.items() if inspect.isclass(x) and issubclass(x, nn.Module)}
    for name, x in public.items():
        if x.__module__.startswith("visionkit") and name != "Capsules":
            assert ">>>" in x.__doc__, name


@pytest.mark.parametrize("size", [(7, 10), (16, 5)])
def test_odd_sizes_and_batch_independence(case, size):
    block, inputs = case[0], case[1](3, *size)
    together, alone = tree_leaves(block(*inputs)), tree_leaves(block(*(x[1:2] for x in inputs)))
    torch.testing.assert_close(alone, [x[1:2] for x in together], atol=1e-4, rtol=1e-4)


def test_every_parameter_and_input_gets_a_gradient(case):
    block, inputs = case[0].train(), [x.requires_grad_() for x in case[1](3, 7, 10)]
    sum(x.square().sum() for x in tree_leaves(block(*inputs))).backward()
    assert all(x.grad is not None and x.grad.isfinite().all() for x in (*inputs, *block.parameters()))


@pytest.mark.parametrize("case", ["AttentionConv2d", "CapsuleRouting", "DynamicConv2d"], indirect=True)
def test_gradients_are_true(case):
    inputs = [x.double().requires_grad_() for x in case[1](2, 3, 4)]
    assert torch.autograd.gradcheck(case[0].double(), inputs, fast_mode=True)


def test_bfloat16_by_autocast_and_by_casting(case):
    block, inputs = case[0], [x.bfloat16() for x in case[1](2, 7, 10)]
    expected = tree_leaves(block(*(x.float() for x in inputs)))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = tree_leaves(block(*inputs))
    for outputs in (mixed, tree_leaves(block.bfloat16()(*inputs))):
        for output, wanted in zip(outputs, expected, strict=True):
            assert (output.float() - wanted).norm() < 0.05 * wanted.norm()


def test_folding_changes_nothing(case):
    block, inputs = case[0], case[1](2, 7, 10)
    folded = blocks.fold(nn.Sequential(copy.deepcopy(block)))[0]
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(*inputs), block(*inputs), atol=1e-4, rtol=1e-4)


def test_compiles_without_a_graph_break(case):
    block, inputs = case[0], case[1](2, 7, 10)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(block, backend="eager", fullgraph=True)(*inputs), block(*inputs))


@pytest.mark.filterwarnings("ignore")
def test_exports_to_onnx_for_any_batch_and_size(case, tmp_path):
    block, traced, other = case[0], case[1](2, 27, 37), case[1](3, 10, 13)
    free = [axis for axis, (a, b) in enumerate(zip(traced[0].shape, other[0].shape, strict=True)) if a != b]
    shapes = [dict.fromkeys(free, torch.export.Dim.DYNAMIC) for _ in traced]
    axes = [f"x{position}" for position in range(len(traced))]
    torch.onnx.export(block, tuple(traced), tmp_path / "b.onnx", input_names=axes, dynamic_shapes=shapes, verbose=False)
    session = import_onnxruntime().InferenceSession(tmp_path / "b.onnx")
    outputs = session.run(None, {name: x.numpy() for name, x in zip(axes, other, strict=True)})
    torch.testing.assert_close([*map(torch.from_numpy, outputs)], tree_leaves(block(*other)), atol=1e-4, rtol=1e-3)
