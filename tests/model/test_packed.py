"""The packed forward pass against the stock one."""

import copy

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from kmhas.model.batching import Sequences, pad
from kmhas.model.kernels import attention, dropout, segment_mask
from kmhas.model.network import StockNetwork
from kmhas.model.packed import PackedNetwork, build_network
from tests.standins import tiny_config

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
ARCHITECTURES = ["bert", "electra", "roberta", "xlm-roberta"]


def classifier(architecture, dropout=0.0, **settings):
    torch.manual_seed(0)
    common = {"vocab_size": 300, "num_labels": 9, "initializer_range": 0.1}
    if architecture == "modernbert":
        common["pad_token_id"] = 299
    config = tiny_config(architecture, **common | settings)
    config.update({key: dropout for key in config.to_dict() if "dropout" in key})
    return AutoModelForSequenceClassification.from_config(config)


def random_sequences(count, longest=60):
    rng = np.random.default_rng(0)
    return Sequences.from_lists([rng.integers(5, 200, n) for n in rng.integers(2, longest, count)])


def stock_logits(model, sequences):
    tokens, _, segments, _ = (
        torch.from_numpy(array).to(model.device)
        for array in pad(sequences, model.config.pad_token_id)
    )
    return model(input_ids=tokens, attention_mask=(segments > 0).long()).logits


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_and_gradients_equal_the_stock_model(architecture, device):
    stock, sequences = classifier(architecture), random_sequences(32)
    network = PackedNetwork(copy.deepcopy(stock), sequences.ids).to(device).train()
    layout = network.lay_out(sequences)
    assert isinstance(build_network(stock), PackedNetwork) and len(layout.tokens) < len(sequences)

    ours, theirs = network(*network.to_device(layout)).cpu(), stock_logits(stock, sequences)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)

    ours.square().sum().backward()
    theirs.square().sum().backward()
    # Writing the gradients back as if they were weights puts them under the stock names.
    network._stock[0].get_input_embeddings().weight.data.zero_()
    for parameter in network.parameters():
        parameter.data = parameter.grad
    for name, gradient in network.stock_model().named_parameters():
        torch.testing.assert_close(gradient, stock.get_parameter(name).grad, atol=1e-4, rtol=1e-3)


def test_an_unknown_architecture_takes_the_padded_forward_pass():
    model, sequences = classifier("distilbert").eval(), random_sequences(5)
    network = build_network(model)
    assert isinstance(network, StockNetwork)
    alone = torch.cat([stock_logits(model, sequences.take(np.array([row]))) for row in range(5)])
    torch.testing.assert_close(network(*network.to_device(network.lay_out(sequences))), alone)


def test_the_attention_for_training_on_a_cpu_equals_torch_s():
    qkv = torch.randn(24, 3 * 16, generator=torch.Generator().manual_seed(0))
    mask = segment_mask(torch.tensor([[1] * 5 + [2] * 7, [3] * 10 + [0] * 2]), torch.float32)
    torch.testing.assert_close(attention(qkv, mask, 2, 1e-9), attention(qkv, mask, 2, 0))


def test_dropout_has_its_rate_keeps_the_mean_and_follows_torch_s_seed():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(999, 1001), 0.1) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=1e-3)
    assert first.mean() == pytest.approx(1, abs=1e-3)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=1e-3)
    torch.manual_seed(0)
    assert torch.equal(dropout(torch.ones(999, 1001), 0.1), first)


@pytest.mark.parametrize("architecture", ["bert", "electra"])
def test_dropout_adds_as_much_noise_as_the_stock_model_s(architecture):
    stock = classifier(architecture, dropout=0.1).train()
    copies = random_sequences(1).take(np.zeros(1500, int))
    network = build_network(copy.deepcopy(stock)).train()
    with torch.no_grad():
        ours = network(*network.to_device(network.lay_out(copies))).std(dim=0).mean()
        assert ours.item() == pytest.approx(
            stock_logits(stock, copies).std(dim=0).mean().item(), rel=0.04
        )
