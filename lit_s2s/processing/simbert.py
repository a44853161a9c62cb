"""SimBERT: UniLM writes a text's paraphrase, and the text's first token gives its vector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lit_s2s.data.records.embed import EmbedRecord, SimbertRecord
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Generation, Prediction, Tokens
from lit_s2s.processing.embed import VectorProcessor
from lit_s2s.processing.seq2seq import generated
from lit_s2s.schema import SimbertSettings

_MAX_OUTPUT = 64  # tokens, unless decode.max_length says otherwise
_EXTRA_CANDIDATES = 7  # beyond the results that are asked for


class SimbertProcessor(VectorProcessor[SimbertSettings]):
    record_type = SimbertRecord
    families = ("bert",)
    predicts_tokens = True

    def examples(self, records: Sequence[EmbedRecord], notices: Notices) -> list[Example]:
        """A pair is learned in both directions. UniLM's mask keeps the second text out of the first one's vector."""
        self.note_unmatched(records, notices)
        examples, start = [], len(self.tokenizer.bos_ids)
        for record, texts in zip(records, self.encoded(records, notices), strict=True):
            if not record.labelled:
                examples.append(Example(record, [Tokens(ids, [0], len(ids)) for ids in texts], []))
                continue
            inputs, targets = [], []
            for source, other in (texts, texts[::-1]):
                ids = source + other[start:-1]
                inputs.append(Tokens(ids, [0, *range(len(source) - 1, len(ids))], len(source)))
                targets += other[start:]
            examples.append(Example(record, inputs, targets, len(targets)))
        return examples

    @property
    def input_limit(self) -> int:
        """Two texts share the positions."""
        return min(self.spec.max_length, self.spec.position_limit // 2)

    def generation(self) -> Generation:
        """More candidates are generated than are returned, because many repeat the input."""
        decode = self.settings.decode
        limit = self.output_limit(decode, min(_MAX_OUTPUT, self.input_limit))
        if limit > self.spec.position_limit - self.input_limit:
            raise InputError(f"{limit} tokens do not fit the model's positions. Lower `decode.max_length`.")
        count = max(decode.results + _EXTRA_CANDIDATES, decode.beams)
        return Generation(replace(decode, results=count, beams=1 if decode.samples else count), limit, [self.end_id])

    def copies(self, record: EmbedRecord, candidates: list[list[int]]) -> list[bool]:
        """Whether each candidate repeats the input, apart from punctuation, spaces and case."""
        return [_wording(text) == _wording(record.text) for text in self.generated_texts(record, candidates)]

    def prediction(self, example: Example, output: Any) -> Prediction:
        """``output`` is the record's vectors, and the token ids of its paraphrases."""
        vectors, paraphrases = output
        texts = self.generated_texts(example.record, paraphrases[: self.settings.decode.results])
        return super().prediction(example, vectors) | generated(self.settings.decode, texts)

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} -> {prediction['prediction']}"


def _wording(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
