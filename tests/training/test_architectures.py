"""Architectures that train through their own layers, against a plain AdamW loop."""

import copy
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from kmhas import load
from kmhas.model.batching import group_by_length
from kmhas.model.network import Network
from kmhas.model.paths import network_for
from tests.model.test_packed import DEVICES, classifier, random_sequences, stock_logits
from tests.standins import predictions_of, scores_of, train, write_encoder
from tests.training.emulated_cuda import emulate
from tests.training.test_resume import stop_at
from tests.training.test_step import (
    assert_same_weights,
    examples,
    make_step,
    our_training,
    plain_training,
    take_steps,
    taught_examples,
)

PACKED = [(name, "packed-stock") for name in ("modernbert", "deberta-v2", "distilbert", "mpnet")]
CASES = [*PACKED, ("albert", "grouped"), ("deberta-v2", "grouped")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "path"), CASES)
def test_twenty_steps_equal_plain_adamw_over_the_whole_table(architecture, path, device):
    model = classifier(architecture)
    ours, our_losses, step = our_training(model, examples(), device, path=path)
    theirs, their_losses = plain_training(model, examples())
    assert our_losses == pytest.approx(their_losses, rel=1e-4)
    assert_same_weights(ours, theirs)
    assert not any(len(weight) == 300 for weight in step.optimizer.masters.values())


@pytest.mark.parametrize("buckets", [256, 100, -1])
def test_deberta_learns_alike_from_the_distances_within_a_row(buckets):
    model = classifier("deberta-v2", position_buckets=buckets)
    ours, our_losses, _ = our_training(model, examples(), path="packed-stock")
    theirs, their_losses = plain_training(model, examples())
    assert our_losses == pytest.approx(their_losses, rel=1e-4)
    assert_same_weights(ours, theirs)
    torch.testing.assert_close(*(stock_logits(m, random_sequences(4)) for m in (ours, theirs)))


@pytest.mark.parametrize(("architecture", "path"), CASES)
def test_the_probe_reads_each_token_s_own_state(architecture, path):
    model, sequences = classifier(architecture), random_sequences(32)
    network = network_for(path, copy.deepcopy(model), sequences.ids).train()
    network.add_probe()
    torch.nn.init.normal_(network.probe.weight)
    layout = network.lay_out(sequences)
    by_token = network.forward_with_probe(*network.to_device(layout))[1]
    for row in (0, 13, 31):
        ids = torch.from_numpy(sequences.take(np.array([row])).ids)[None].long()
        (states,) = model(input_ids=ids, output_hidden_states=True).hidden_states[-2]
        wanted = network.probe(torch.nn.functional.layer_norm(states, [32]))
        ours = by_token[layout.offsets[row] :][: len(states)]
        torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("architecture", "path"), CASES[:3] + CASES[-2:-1])
def test_dropout_adds_as_much_noise_as_the_stock_model_s(architecture, path):
    stock = classifier(architecture, dropout=0.1).train()
    copies = random_sequences(1, longest=20).take(np.zeros(1500, int))
    network = network_for(path, copy.deepcopy(stock), copies.ids).train()
    with torch.no_grad():
        ours = network(*network.to_device(network.lay_out(copies))).std(dim=0).mean().item()
        assert ours == pytest.approx(stock_logits(stock, copies).std(dim=0).mean().item(), rel=0.05)


@pytest.mark.parametrize(("architecture", "path"), CASES[:2] + CASES[-2:-1])
def test_replays_equal_uncaptured_steps_in_few_shapes(monkeypatch, architecture, path):
    emulate(monkeypatch)
    model = classifier(architecture, dropout=0.1)
    captured, plain = (
        make_step(model, taught_examples(), capture=capture, path=path) for capture in (True, False)
    )
    assert take_steps(captured, range(10)) == pytest.approx(take_steps(plain, range(10)), rel=1e-5)
    assert captured.graphs.replays >= 5 and not captured.graphs.failure


class HostCopies(TorchDispatchMode):
    """A capture refuses a copy from the host's memory, which emulation on a CPU cannot show."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator == torch.ops.aten._to_copy.default:
            self.count += args[0].is_cpu and result.is_meta
        return result


@pytest.mark.parametrize(("architecture", "path"), PACKED[:3])
def test_after_its_first_pass_a_shape_copies_nothing_from_the_host(architecture, path):
    sequences = random_sequences(8)
    network = network_for(path, classifier(architecture), sequences.ids).to("meta").train()
    inputs = [torch.from_numpy(array).to("meta") for array in Network.pack(network, sequences)]
    with HostCopies() as first:
        network(*inputs)
    with HostCopies() as second:
        network(*inputs)
    assert bool(first.count) == (architecture == "deberta-v2") and not second.count


@pytest.mark.parametrize(
    ("architecture", "settings", "path"),
    [
        ("modernbert", {}, "packed-stock"),
        ("deberta-v2", {}, "packed-stock"),
        ("deberta-v2", {"conv_kernel_size": 3}, "grouped"),  # it would mix a row's sequences
        ("albert", {}, "grouped"),
    ],
)
def test_a_run_takes_the_fastest_right_path_resumes_and_loads(
    tmp_path, architecture, settings, path
):
    encoder = write_encoder(tmp_path / "encoder", architecture, **settings)
    short = ("data.limit=70", "train.precision=auto")
    report = train(encoder, tmp_path / "whole", *short)
    assert report["speed"]["path"] == path and len(report["notes"]) == 1
    stop_at(4, encoder, tmp_path / "parts", *short)
    train(encoder, tmp_path / "parts", *short)
    assert torch.equal(scores_of(tmp_path / "parts"), scores_of(tmp_path / "whole"))
    texts = [row["text"] for row in predictions_of(tmp_path / "whole")]
    loaded = load(tmp_path / "whole", "cpu").scores(texts)
    assert loaded == pytest.approx(scores_of(tmp_path / "whole").numpy(), abs=1e-5)


@given(st.lists(st.integers(1, 128), min_size=1, max_size=7), st.integers(0, 200))
def test_no_other_grouping_costs_less(lengths, pass_cost):
    lengths = np.array(lengths)
    groups, ordered = group_by_length(lengths, pass_cost), np.sort(lengths)
    assert sorted(np.concat(groups)) == list(range(len(lengths)))
    inner = range(1, len(lengths))
    cuts = (cut for count in range(len(lengths)) for cut in combinations(inner, count))
    least = min(
        sum((b - a) * ordered[b - 1] + pass_cost for a, b in pairwise([0, *cut, len(lengths)]))
        for cut in cuts
    )
    assert sum(len(rows) * lengths[rows].max() + pass_cost for rows in groups) == least


def test_a_table_s_own_buffers_grow_with_its_vocabulary(tmp_path):
    encoder = write_encoder(tmp_path / "encoder", "ibert")
    train(encoder, tmp_path / "run", "recipe.repair_vocabulary=true", "data.limit=40")
    assert load(tmp_path / "run").predict("갌").scores
