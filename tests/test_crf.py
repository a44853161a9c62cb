import re
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from helpers import shaken
from torch.testing import assert_close

from lit_s2s import CRF, hardware
from lit_s2s.nn import crf_many_tags
from lit_s2s.nn.backbones.positions import rotate, sinusoids
from lit_s2s.nn.heads.ner import TagHead
from lit_s2s.nn.heads.pointer import GlobalPointer, SpanTargets
from lit_s2s.nn.packing import Ragged
from lit_s2s.processing.spans import Span
from lit_s2s.schema import NerSettings

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SCHEMES = [  # tags, and the legal paths as a pattern over their numbers
    (3, r"\d*"),
    (BIO, r"(0|12*|34*)*"),
    (["O", "B-X", "M-X", "E-X", "S-X"], r"(0|12*3|4)*"),
    (["B", "M", "E", "S"], r"(01*2|3)*"),
]


def brute_force(crf, emissions, pattern):
    """Every legal path and its log-probability."""
    length, tags = emissions.shape
    paths = torch.tensor(
        [p for p in product(range(tags), repeat=length) if re.fullmatch(pattern, "".join(map(str, p)))]
    )
    scores = emissions[torch.arange(length), paths].sum(1) + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, (scores + crf.start[paths[:, 0]] + crf.end[paths[:, -1]]).log_softmax(0)


def random_crf(tags):
    crf = CRF(tags).double()
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    return crf


@pytest.mark.parametrize("spread", [1, 100])
@pytest.mark.parametrize(
    ("tags", "pattern", "lengths"),
    [*((*scheme, [5, 1, 3, 2]) for scheme in SCHEMES), (2, r"\d*", [11, 8, 9, 10])],  # the last, past a renormalising
)
@pytest.mark.parametrize("route", ["loop", "many tags", "scan"])
def test_loss_gradients_marginals_and_path_equal_brute_force(tags, pattern, lengths, spread, route, monkeypatch):
    monkeypatch.setattr(crf_many_tags, "MANY_TAGS", 0 if route == "many tags" else 64)
    monkeypatch.setattr(hardware, "is_bound_by_launches", lambda device_type: route == "scan")
    crf, width = random_crf(tags), lengths[0]
    emissions = (torch.randn(4, width, len(crf.start), dtype=torch.double) * spread).requires_grad_()
    mask = torch.arange(width) < torch.tensor(lengths)[:, None]
    labels, losses = torch.full((4, width), -100), []
    best, marginals = crf.decode(emissions, mask), crf.marginals(emissions, mask)
    for row, length in enumerate(lengths):
        paths, log_p = brute_force(crf, emissions[row, :length], pattern)
        gold = torch.randint(len(paths), ())
        labels[row, :length] = paths[gold]
        losses.append(-log_p[gold])
        assert best[row].tolist() == paths[log_p.argmax()].tolist() + [-100] * (width - length)
        one_hot = torch.nn.functional.one_hot(paths, len(crf.start))
        assert_close(marginals[row, :length], (log_p.exp()[:, None, None] * one_hot).sum(0))
    ours, inputs = crf(emissions, labels), [emissions, *crf.parameters()]
    assert_close(ours, torch.stack(losses))
    assert_close(torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad(sum(losses), inputs))


def test_marginals_have_a_gradient():
    assert torch.autograd.gradcheck(random_crf(BIO).marginals, torch.randn(1, 10, 5).double().requires_grad_())


def test_emissions_that_favour_an_illegal_path():
    crf, emissions = CRF(BIO), torch.randn(3, 5) + 20 * torch.eye(5)[[0, 2, 4]]  # O I-PER I-LOC
    paths, log_p = brute_force(crf, emissions, SCHEMES[1][1])
    assert crf.decode(emissions[None])[0].tolist() == paths[log_p.argmax()].tolist() != [0, 2, 4]


def test_a_mask_with_holes_and_an_empty_row():
    crf, emissions = random_crf(BIO), torch.randn(2, 5, 5, dtype=torch.double)
    mask = torch.tensor([[0, 1, 0, 1, 0], [0] * 5])
    labels = torch.tensor([[-100, 1, -100, 2, -100], [-100] * 5])
    kept = emissions[:1, [1, 3]]
    assert crf(emissions, labels, mask).tolist() == pytest.approx([crf(kept, torch.tensor([[1, 2]])).item(), 0])
    first, second = crf.decode(kept)[0].tolist()
    assert crf.decode(emissions, mask).tolist() == [[-100, first, -100, second, -100], [-100] * 5]
    assert_close(crf.marginals(emissions, mask)[0, [1, 3]], crf.marginals(kept)[0])


def test_float32_under_mixed_precision_and_on_long_text():
    crf, emissions = random_crf(BIO), (torch.randn(1, 1500, 5) * 8).bfloat16()
    path = crf.decode(emissions.double())
    loss, marginals = crf(emissions.double(), path), crf.marginals(emissions.double())
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(crf.float()(emissions, path), loss.float(), rtol=1e-5, atol=0)
        assert_close(crf.marginals(emissions), marginals.float())


def tag_head():
    return TagHead(SimpleNamespace(settings=NerSettings(labels=["A", "B"])), SimpleNamespace(hidden_size=4))


def batch_of(lengths, targets=None):
    return SimpleNamespace(output_index=Ragged.of(lengths), targets=targets)


def test_an_entity_score_is_the_probability_of_exactly_that_span():
    head, lengths = tag_head().double(), [5, 0, 4, 5, 1, 5]
    head.crf = random_crf(BIO)
    emissions = torch.randn(sum(lengths), 5, dtype=torch.double) * 2
    with torch.no_grad():
        found = head.decode(emissions, batch_of(lengths))
    assert found[1] == []
    assert any(span.end - span.start > 1 for spans in found for span in spans)
    for spans, rows in zip(found, emissions.split(lengths), strict=True):
        for start, end, label, score in spans:
            paths, log_p = brute_force(head.crf, rows, SCHEMES[1][1])
            has_span = [
                (start, end) in (match.span() for match in re.finditer(("12*", "34*")[label], "".join(map(str, path))))
                for path in paths.tolist()
            ]
            assert score == pytest.approx(log_p[has_span].exp().sum().item())


def test_pointer_loss_equals_the_published_formula():
    head, lengths = shaken(GlobalPointer(6, labels=2, width=5, size=4)), [5, 3]
    hidden, gold = torch.randn(8, 6), [{(0, 1, 0), (0, 3, 1)}, {(2, 2, 1)}]
    expected = 0
    for rows, spans in zip(hidden.split(lengths), gold, strict=True):
        features = head.ends(rows)
        query, key = (rotate(x, *sinusoids(torch.arange(len(rows)), 4)) for x in features.chunk(2, 1))
        types = head.types(features) / 2
        for label in range(2):
            above, below = 1, 1
            for i, j in torch.triu_indices(len(rows), len(rows)).T.tolist():
                score = query[i] @ key[j] / 2 + types[i, label] + types[j, 2 + label]
                above, below = (
                    (above + (-score).exp(), below) if (i, j, label) in spans else (above, below + score.exp())
                )
            expected += torch.log(above * below)
    targets = head.gold([Span(0, 2, 0), Span(0, 4, 1), Span(7, 8, 1)])
    assert_close(ours := head.span_loss(head(hidden, batch_of(lengths)), targets, Ragged.groups(lengths)), expected)
    assert_close(*(torch.autograd.grad(loss, list(head.parameters())) for loss in (ours, expected)))


def test_one_long_document_does_not_widen_the_others():
    head, lengths = shaken(tag_head()), [3, 400, 0, 20, 7]
    scores, tags = torch.randn(430, 5), torch.zeros(430, dtype=torch.long)
    groups = Ragged.groups(lengths)
    assert sum(group.mask.numel() for group in groups) == 400 + 4 * 20
    assert_close(*(head.loss(scores, batch_of(lengths, SpanTargets(tags, x))) for x in (groups, [Ragged.of(lengths)])))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])  # the second is that of Apple's GPUs
def test_the_products_for_many_tags_equal_the_sums_in_log_space_also_under_autocast(dtype, monkeypatch):
    crf = random_crf(["O", *(f"{role}-{number}" for number in range(40) for role in "BI")]).float()
    emissions, mask = torch.randn(3, 30, 81, requires_grad=True), torch.arange(30) < torch.tensor([[30], [1], [17]])
    labels = crf.decode(torch.randn(3, 30, 81), mask)

    def results():
        with torch.autocast("cpu", torch.bfloat16):
            loss = crf(emissions * 8, labels, mask)
            gradients = torch.autograd.grad(loss.sum(), [emissions, *crf.parameters()])
            return loss, gradients, crf.decode(emissions, mask), crf.marginals(emissions, mask)

    monkeypatch.setattr(crf_many_tags, "_exp", lambda x: x.to(dtype).exp())
    products = results()
    monkeypatch.setattr(crf_many_tags, "MANY_TAGS", 99)
    assert_close(products, results(), atol=2e-3, rtol=1e-4)


def test_on_long_texts_the_scan_of_a_gpu_agrees_with_float64(monkeypatch):
    crf, emissions = random_crf(BIO), torch.randn(3, 500, 5, dtype=torch.double) * 5
    mask = torch.arange(500) < torch.tensor([[500], [257], [1]])
    path = crf.decode(emissions, mask)
    expected = crf(emissions, path), crf.marginals(emissions, mask)
    monkeypatch.setattr(hardware, "is_bound_by_launches", lambda device_type: True)
    crf, emissions = crf.float(), emissions.float()
    assert torch.equal(crf.decode(emissions, mask), path)
    assert_close((crf(emissions, path), crf.marginals(emissions, mask)), expected, atol=1e-3, rtol=0, check_dtype=False)
