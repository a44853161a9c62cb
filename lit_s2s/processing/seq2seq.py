"""Text to text: UniLM on our encoder, an encoder-decoder, or a causal model with the loss on the target alone."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lit_s2s.data.formats.chat import Turn
from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Generation, Prediction, Processor, Tokens
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.processing.special_tokens import decoder_prefix
from lit_s2s.schema import DecodeSettings, Seq2SeqSettings
from lit_s2s.tokenization.chat import ChatTemplate

_TURNS_JOINED = "sources of several turns, joined a line each because the model has no chat template"
_LONE_MESSAGES = 'messages read as separate conversations; give those of one conversation as {"messages": [...]}'
_chat_template = lru_cache(maxsize=4)(ChatTemplate)


class Seq2SeqProcessor(Processor[Seq2SeqSettings]):
    record_type = Pair
    families = ("bert", "encoder_decoder", "causal")
    predicts_tokens = True

    def examples(self, records: Sequence[Pair], notices: Notices) -> list[Example]:
        texts = [text for record in records for text in (record.source, record.target or "")]
        encodings = self.tokenize(texts, [record.place for record in records for _ in range(2)], notices)
        self.note_unmatched(records, notices)
        source_limit, target_limit, examples = self.input_limit, self.settings.max_target_length, []
        for record, source, target in zip(records, encodings[::2], encodings[1::2], strict=True):
            # A truncated target gets no end token, so that the model does not learn to stop in mid-sentence.
            target_ids = [] if record.target is None else [*target.ids, self.end_id][:target_limit]
            if self.chat:
                examples.append(self._chat_example(self.chat, record, target_ids, notices))
            else:
                source_ids = self.add_special_tokens(source.ids, source_limit, "sources", record.place, notices)
                examples.append(make_example(self.spec, record, source_ids, target_ids))
                notices.add(_TURNS_JOINED, record.place, len(record.turns) > 1)
            notices.add(f"targets truncated to {target_limit} tokens", record.place, len(target.ids) >= target_limit)
        return examples

    def _chat_example(self, chat: ChatTemplate, record: Pair, target: list[int], notices: Notices) -> Example:
        """The assistant's earlier turns are learned too."""
        turns, limit = record.turns or [Turn("user", record.source)], self.input_limit
        prompt, earlier, is_truncated = chat.prompt(turns, limit, record.place)
        notices.add(f"conversations truncated to {limit} tokens", record.place, is_truncated)
        notices.add(_LONE_MESSAGES, record.place, not record.turns and "role" in record.extra)
        for role in {turn.role for turn in turns} - {"system", "user", "assistant", "tool"}:
            notices.add(f"conversations with the unusual role {role[:20]!r}", record.place)
        if not target:
            return make_example(self.spec, record, prompt, [])
        ids, scored = prompt + target, [*earlier, *range(len(prompt), len(prompt) + len(target))]
        tokens = Tokens(ids[:-1], [position - 1 for position in scored], len(prompt))
        return Example(record, [tokens], [ids[position] for position in scored], len(scored))

    @property
    def chat(self) -> ChatTemplate | None:
        is_chat_model = self.tokenizer.chat_template and self.spec.family == "causal"
        return _chat_template(self.tokenizer) if is_chat_model else None

    @property
    def end_id(self) -> int:
        return self.chat.end_id if self.chat else self.tokenizer.eos_id

    def generation(self) -> Generation:
        decode = self.settings.decode
        return Generation(decode, self.output_limit(decode, self.settings.max_target_length), [self.end_id])

    def prediction(self, example: Example, output: list[list[int]]) -> Prediction:
        texts = self.generated_texts(example.record, output)
        return {"source": example.record.source, **generated(self.settings.decode, texts)}

    @property
    def input_limit(self) -> int:
        """Where source and target share a limited number of positions, the source leaves room for the target."""
        positions, limit, is_separate = self.spec.max_positions, self.spec.max_length, self.spec.is_encoder_decoder
        if positions is None:
            return limit
        target = max(self.settings.max_target_length, self.generation().max_length)
        if positions - target < (1 if is_separate else min(limit, positions // 4)):
            raise InputError(
                f"Targets of {target} tokens take too many of the model's {positions} positions. Lower "
                "`data.max_target_length` and `decode.max_length` or, on BERT, set "
                "`model.config.positions=hierarchical`."
            )
        return limit if is_separate else min(limit, positions - target)


def make_example(spec: ModelSpec[Any], record: Any, source: list[int], target: list[int]) -> Example:
    """Learn ``target`` after ``source``. With no target, the example is a prompt to generate from."""
    prompt = source + decoder_prefix(spec)
    ids = prompt + target[:-1]  # each position predicts the next token, so the last is a label and never an input
    return Example(record, [Tokens(ids, range(len(prompt) - 1, len(ids)), len(source))], target, len(target))


def generated(decode: DecodeSettings, texts: list[str]) -> Prediction:
    return {"prediction": texts[0]} | ({"predictions": texts} if decode.results > 1 else {})
