from collections import Counter
from itertools import pairwise, product

import pytest
import torch
import transformers
from helpers import TINY, shaken

from lit_s2s import InputError
from lit_s2s.decoding.drafting import DraftingDecoder
from lit_s2s.decoding.scores import next_scores, sample
from lit_s2s.decoding.search import search
from lit_s2s.nn.backbones.config import EncoderConfig
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.backbones.unilm_decoder import UniLMDecoder
from lit_s2s.nn.packing import pack
from lit_s2s.processing.base import Tokens
from lit_s2s.schema import DecodeSettings

END = 0
SOURCES = [[1, 2, 3], [4, 1, 1, 2, 5, 3, 2] * 5, [5], [2, 2, 4, 4, 1, 3, 5, 1], [3, 3], [1, 5, 2, 4]]


class Model:
    def __init__(self, positions="absolute"):
        limits = {"max_relative_position": 5, "max_position_embeddings": 8 if positions == "hierarchical" else 64}
        config = EncoderConfig(**TINY, **limits, vocab_size=6, positions=positions)
        self.encoder, self.head = (
            shaken(Encoder(config)),
            shaken(torch.nn.Linear(config.hidden_size, config.vocab_size)),
        )
        with torch.no_grad():  # even odds on average, so that the context decides and texts end at different steps
            self.head.bias -= torch.tensor([self.next(source, [1] * n) for source in SOURCES for n in range(4)]).mean(0)

    @torch.no_grad()
    def cached(self, sources, max_length=10, seeds=None, drafts=False, **settings):
        packed = pack([Tokens(source, [len(source) - 1]) for source in sources])
        banned = torch.zeros(len(sources), len(self.head.bias), dtype=torch.bool)
        decoder = UniLMDecoder(self.encoder, self.head, packed, banned, max_length)
        decoder = DraftingDecoder(decoder, sources[0]) if drafts else decoder
        seeds = seeds or [sum(source) for source in sources]
        settings = DecodeSettings(**settings)
        return search(decoder, settings, end=END, max_length=max_length, seeds=seeds, source_ids=sources)

    @torch.no_grad()
    def next(self, source, target):
        """From a whole forward pass, with no cache."""
        ids = [*source, *target]
        hidden = self.encoder.encode(pack([Tokens(ids, [len(ids) - 1], len(source))]))
        return self.head(hidden)[0].log_softmax(0).tolist()

    def plain_beam_search(self, source, width, max_length=10, penalty=1.0, copy_bias=0.0):
        def scores(ids):
            tokens, bigrams = [*source, END], set(pairwise([*source, END]))
            for token, score in enumerate(self.next(source, ids)):
                goes_on = (ids[-1], token) in bigrams if ids else token in source and token != END
                yield token, score - copy_bias * ((token not in tokens) + (not goes_on))

        open_beams, finished = [(0.0, [])], []
        for length in range(1, max_length + 1):
            options = [(s + p, [*ids, t]) for s, ids in open_beams for t, p in scores(ids)]
            options.sort(reverse=True)
            ended = [(s / length**penalty, ids) for s, ids in options[:width] if ids[-1] == END or length == max_length]
            finished = sorted(finished + ended, reverse=True)[:width]
            open_beams = [(s, ids) for s, ids in options if ids[-1] != END][:width]
            if len(finished) == width and (width == 1 or open_beams[0][0] / length**penalty <= finished[-1][0]):
                break
        return [(score, [token for token in ids if token != END]) for score, ids in finished]


@pytest.mark.parametrize("positions", ["absolute", "hierarchical", "relative", "rotary"])
@pytest.mark.parametrize(("beams", "penalty"), [(1, 1.0), (3, 1.0), (3, 0.0)])
def test_cached_batch_equals_uncached_one_by_one(positions, beams, penalty):
    model = Model(positions)
    results = model.cached(SOURCES, beams=beams, results=beams, length_penalty=penalty)
    assert len({len(h.ids) for hypotheses in results for h in hypotheses}) > 1
    for source, hypotheses in zip(SOURCES, results, strict=True):
        expected = model.plain_beam_search(source, beams, penalty=penalty)
        assert [h.ids for h in hypotheses] == [ids for _, ids in expected]
        assert [h.score for h in hypotheses] == pytest.approx([score for score, _ in expected], abs=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_copy_bias_in_a_batch_equals_one_by_hand(beams):
    model = Model()
    results = model.cached(SOURCES, beams=beams, results=beams, copy_bias=0.4)
    assert [x[0].ids for x in results] != [x[0].ids for x in model.cached(SOURCES, beams=beams)]
    assert len({len(hypotheses[0].ids) for hypotheses in results}) > 1
    for source, hypotheses in zip(SOURCES, results, strict=True):
        expected = model.plain_beam_search(source, beams, copy_bias=0.4)
        assert [h.ids for h in hypotheses] == [ids for _, ids in expected]
        assert [h.score for h in hypotheses] == pytest.approx([score for score, _ in expected], abs=1e-4)


def test_a_copy_bias_does_not_favour_an_empty_output():
    model = Model()
    with torch.no_grad():
        model.head.bias[END] += 10
    assert not any(best.ids for (best,) in model.cached(SOURCES))
    assert all(best.ids for (best,) in model.cached(SOURCES, copy_bias=50))


@pytest.mark.parametrize("positions", ["absolute", "relative", "rotary"])
@pytest.mark.parametrize("settings", [{"min_length": 12}, {"top_k": 2, "min_length": 5}, {"no_repeat_ngram": 2}])
def test_drafting_from_the_source_changes_no_result_and_saves_passes(positions, settings):
    model, passes = Model(positions), Counter()
    sources = [*SOURCES, *(source + model.cached([source], min_length=12)[0][0].ids for source in SOURCES)]
    results = {}
    for drafts in (False, True):
        with model.encoder.layers[0].register_forward_hook(lambda *_, key=drafts: passes.update([key])):
            results[drafts] = [model.cached([source], 12, drafts=drafts, **settings)[0][0] for source in sources]
    assert [h.ids for h in results[True]] == [h.ids for h in results[False]]
    assert [h.score for h in results[True]] == pytest.approx([h.score for h in results[False]], abs=1e-5)
    assert passes[True] < passes[False]


def test_a_wide_beam_finds_the_likeliest_text_of_all():
    model = Model()
    texts = [[*ids, END][:3] for length in range(4) for ids in product(range(1, 6), repeat=length)]
    best = max(texts, key=lambda ids: sum(model.next([1, 2], ids[:n])[token] for n, token in enumerate(ids)))
    assert model.cached([[1, 2]], 3, beams=200, length_penalty=0.0)[0][0].ids == [t for t in best if t != END]


def test_sources_are_encoded_once_and_finished_rows_leave():
    model, rows = Model("relative"), []
    model.encoder.layers[0].register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    model.cached(SOURCES, 30, beams=3)
    assert rows[:2] == [sum(map(len, SOURCES)), 3 * len(SOURCES)]
    assert rows[1:] == sorted(rows[1:], reverse=True)
    assert rows[-1] < rows[1]


def test_samples_do_not_depend_on_the_batch():
    model, settings = Model("relative"), {"temperature": 1.5, "top_p": 0.95, "results": 3}
    together = [[h.ids for h in results] for results in model.cached(SOURCES, **settings)]
    assert together == [[h.ids for h in model.cached([source], **settings)[0]] for source in SOURCES]
    assert together != [[h.ids for h in results] for results in model.cached(SOURCES, seeds=[99] * 6, **settings)]
    assert [r[0].ids for r in model.cached(SOURCES, top_k=1)] == [r[0].ids for r in model.cached(SOURCES)]


def test_sampling_follows_the_distribution_of_transformers():
    scores = torch.randn(1, 12).log_softmax(1)
    expected = scores
    for warper in (
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(6),
        transformers.TopPLogitsWarper(0.8),
    ):
        expected = warper(None, expected)
    draws = torch.arange(10_000)[None] / 10_000
    tokens = sample(scores.expand(1, 10_000, -1), draws, DecodeSettings(temperature=0.7, top_k=6, top_p=0.8))
    counts = Counter(tokens[0].tolist())
    assert [counts[token] / 10_000 for token in range(12)] == pytest.approx(expected.softmax(1)[0].tolist(), abs=3e-4)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_penalties_equal_those_of_transformers(n):
    logits, history = torch.randn(20, 9), torch.randint(1, 5, (20, 7))
    expected = logits.log_softmax(1)
    for processor in (
        transformers.RepetitionPenaltyLogitsProcessor(1.3),
        transformers.NoRepeatNGramLogitsProcessor(n),
        transformers.MinLengthLogitsProcessor(8, END),
    ):
        expected = processor(history, expected)
    settings = DecodeSettings(repetition_penalty=1.3, no_repeat_ngram=n, min_length=8)
    torch.testing.assert_close(next_scores(logits[None], history[None], END, settings)[0], expected)


@pytest.mark.parametrize("settings", [{}, {"beams": 3}, {"top_k": 3}])
def test_a_text_ends_when_the_rules_leave_no_token(settings):
    for results in Model().cached(SOURCES, no_repeat_ngram=1, min_length=9, **settings):
        assert sorted(results[0].ids) == [1, 2, 3, 4, 5]


def test_settings_that_conflict():
    with pytest.raises(InputError, match="does not sample"):
        DecodeSettings(beams=2, top_k=5)
    with pytest.raises(InputError, match="as many beams"):
        DecodeSettings(results=2)
    assert DecodeSettings(beams=3).updated({"top_k": 5}) == DecodeSettings(top_k=5)
    assert DecodeSettings(top_k=5, results=4).updated({"beams": 2}) == DecodeSettings(beams=2)
