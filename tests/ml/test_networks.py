"""The built-in networks against published counts and torchvision, and the workloads' steps."""

import pytest
import torch
import torchvision

from benchlib.ml import catalog
from benchlib.ml.compute.counting import counted_flops
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.models._networks import torch_module

DLBENCH = {
    "fcn-s": (117_997_696, 117_964_800),
    "alexnet-s": (62_378_344, 1_135_256_096),
    "resnet-50": (25_557_032, 4_089_184_256),
    "fcn-r": (14_205_962, 14_198_784),
    "alexnet-r": (85_098, 10_732_160),
    "resnet-56": (855_050, 125_485_696),
    "lstm": (6_182_672, 115_474_432),
}
WORKLOADS = ["seq2seq", "transformer", "memnet", "speech", "autoencoder", "gan", "detector", "recommender", "dqn"]


@pytest.mark.parametrize("name", DLBENCH)
def test_a_dlbench_network_has_its_counts_as_described_and_as_torch_runs_it(name):
    network = catalog.model(name).describe({})
    assert (network.parameters, network.macs) == DLBENCH[name]
    with torch.device("meta"):
        module, outputs = torch_module(network), []
        inputs = torch.zeros(2, *network.shape, dtype=torch.long if name == "lstm" else None)
        forward = counted_flops(lambda: outputs.append(module(inputs)))
        backward = counted_flops(outputs[0].sum().backward)
    assert (sum(each.numel() for each in module.parameters()), forward / 4) == DLBENCH[name]
    # A recurrent layer's first state needs no gradient.
    assert (forward + backward) / 4 == pytest.approx(network.training_macs, rel=0.002 if name == "lstm" else 0)


def test_resnet_50_is_torchvisions():
    theirs, ours = torchvision.models.resnet50(), torch_module(catalog.model("resnet-50").describe({}))
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(theirs.parameters()), ours.parameters())
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(ours(images), theirs(images))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workloads_loss_reaches_all_of_its_weights(name):
    torch.manual_seed(0)
    module = catalog.model(name).build({}, Purpose())
    loss, _ = module(*module.batch(2))
    loss.backward()
    assert loss.isfinite()
    assert [name for name, each in module.named_parameters() if each.requires_grad and each.grad is None] == []


def test_fused_layers_and_grouped_convolutions_are_counted_by_their_products():
    lstm, words = torch.nn.LSTM(8, 16), torch.rand(5, 3, 8)
    assert counted_flops(lambda: lstm(words)) == 2 * 5 * 3 * 4 * 16 * (8 + 16)
    heads = torch.rand(1, 2, 10, 4)
    assert counted_flops(lambda: torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)) == 4 * 800
    depthwise = torch.nn.Conv2d(6, 6, 3, groups=6)(torch.rand(1, 6, 7, 7, requires_grad=True))
    assert counted_flops(depthwise.sum().backward) == 2 * (2 * 6 * 25 * 9)
