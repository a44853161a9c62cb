"""Adversarial training: its gradient, and what it costs."""

from itertools import accumulate

import pytest
import torch
from helpers import CLASSIFIED, DOCUMENTS, TINY, Gradients, fit, variant
from torch.testing import assert_close

import lit_s2s
from lit_s2s import hardware
from lit_s2s.objectives.fgm import Fgm


def test_it_equals_one_attack_by_hand_on_each_record():
    records = DOCUMENTS[:2]
    task, _ = variant("crf", optim={"fgm": 0.5})
    fit(task, DOCUMENTS, max_epochs=0)
    total, words = 0, task.backbone.embeddings.words
    for record in records:
        vectors = []
        with words.register_forward_hook(lambda module, inputs, output, seen=vectors: seen.append(output)):
            clean = task([record]).loss
        (gradient,) = torch.autograd.grad(clean, vectors, retain_graph=True)
        with words.register_forward_hook(lambda module, inputs, output, g=gradient: output + 0.5 * g / g.norm()):
            attacked = task([record]).loss
        assert attacked > clean
        total += (clean + attacked) / 2 * len(record["text"]) / 11
    expected = dict(zip(dict(task.named_parameters()), torch.autograd.grad(total, task.parameters()), strict=True))
    fit(task, records, callbacks=[kept := Gradients()])
    assert_close(kept.steps[0], expected)


def gradients_of(task, objective, records, precision="32-true", loss_scale=1.0):
    task.zero_grad()
    with hardware.autocast(task.device, precision):
        loss = objective(task.network, task.collate(records))
    (loss * loss_scale).backward()
    return {name: parameter.grad for name, parameter in task.named_parameters()}


def test_it_has_twice_the_matrix_products_of_a_plain_step():
    task = fit(*variant("classify"), max_epochs=0)

    def flops(objective):
        with torch.profiler.profile(with_flops=True) as profile:
            gradients_of(task, objective, CLASSIFIED)
        return sum(event.flops for event in profile.events() if event.name.endswith("mm"))

    assert flops(Fgm(lit_s2s.Objective(), 0.3)) / flops(lit_s2s.Objective()) == pytest.approx(2, rel=0.01)


def test_it_holds_one_set_of_gradients_as_a_plain_step_does():
    wide = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 8}  # activations are then negligible
    task = fit(*variant("classify", wide), max_epochs=0)
    with torch.profiler.profile(profile_memory=True) as profile:
        gradients = gradients_of(task, Fgm(lit_s2s.Objective(), 0.3), CLASSIFIED[:1])
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    assert 1 <= peak / sum(gradient.nbytes for gradient in gradients.values()) < 1.3


class Faint(lit_s2s.Objective):
    """In fp16 its gradients are zero unless the loss is scaled."""

    def forward(self, network, batch):
        return super().forward(network, batch) * 2**-30


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ["crf", "pointer", "unilm-bert"])
def test_without_a_perturbation_the_gradient_is_the_plain_one(name, precision):
    task, records = variant(name)
    fit(task, records, max_epochs=0)
    plain = gradients_of(task, Faint(), records, precision, 2.0**30)
    ours = gradients_of(task, Fgm(Faint(), 0.0), records, precision, 2.0**30)
    plain, ours = (torch.cat([gradient.flatten() for gradient in x.values()]) for x in (plain, ours))
    assert (ours - plain).norm() < (1e-5 if precision == "32-true" else 1e-2) * plain.norm()


class Tempered(lit_s2s.ClassifyModule):
    """Its objective trains a parameter that is not in the network."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.temperature = torch.nn.Parameter(torch.tensor(2.0))

    def build_objective(self):
        objective = lit_s2s.Objective()
        objective.forward = lambda network, batch: network.head.loss(network(batch) / self.temperature, batch)
        return objective


def test_a_parameter_outside_the_network_gets_the_gradient_of_both_passes():
    task = fit(Tempered(None, config=TINY), CLASSIFIED, max_epochs=0)
    plain = gradients_of(task, task.build_objective(), CLASSIFIED)["temperature"]
    assert plain != 0
    ours = gradients_of(task, Fgm(task.build_objective(), 0.0), CLASSIFIED)["temperature"]
    assert_close(ours, plain, atol=0, rtol=1e-5)


def test_a_sparse_gradient_stays_sparse():
    task, table = fit(*variant("classify"), max_epochs=0), torch.nn.Embedding(3, 1, sparse=True)
    objective = lit_s2s.Objective()
    objective.forward = lambda network, batch: network.head.loss(network(batch) * table(torch.tensor([1])), batch)
    gradients_of(task, objective, CLASSIFIED)
    plain, table.weight.grad = table.weight.grad, None
    gradients_of(task, Fgm(objective, 0.0), CLASSIFIED)
    assert table.weight.grad.is_sparse
    assert plain.to_dense().any()
    assert_close(table.weight.grad.to_dense(), plain.to_dense(), atol=0, rtol=1e-5)
