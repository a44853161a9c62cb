"""Conversations to tokens, through a chat model's own template."""

from collections.abc import Sequence
from os.path import commonprefix

from jinja2 import TemplateError

from lit_s2s.data.formats.chat import Turn
from lit_s2s.errors import InputError, Place
from lit_s2s.tokenization.tokenizer import THEIR_NAMES, Encoding, Tokenizer


class ChatTemplate:
    """transformers renders it, in Jinja's sandbox."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        from transformers import PreTrainedTokenizerFast

        specials = {"cls": tokenizer.specials.get("sep"), **tokenizer.specials}
        self.tokenizer = tokenizer
        self._renderer = PreTrainedTokenizerFast(
            tokenizer_object=tokenizer.backend,
            chat_template=tokenizer.chat_template,
            **{THEIR_NAMES[role]: name for role, name in specials.items()},
        )
        text = self.render([Turn("user", "?"), Turn("assistant", "~~")], Place("the tokenizer"), is_prompt=False)
        after_answer = tokenizer.encode(text.rpartition("~~")[2]).ids
        self.end_id = next((token for token in after_answer if token in tokenizer.control_ids), tokenizer.eos_id)

    def render(self, turns: Sequence[Turn], place: Place, *, is_prompt: bool = True) -> str:
        """A prompt ends where the assistant's next turn begins."""
        messages = [turn._asdict() for turn in turns]
        try:
            return self._renderer.apply_chat_template(messages, add_generation_prompt=is_prompt, tokenize=False)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template refuses this ({error}). Check the roles' order.", place) from None

    def prompt(self, turns: Sequence[Turn], limit: int, place: Place) -> tuple[list[int], list[int], bool]:
        """The ids, the positions among them of the assistant's earlier turns, and whether anything was left out.

        To fit ``limit``, the oldest exchanges are dropped, and then the longest turn is truncated.
        """
        kept = list(turns)
        while (excess := len((encoding := self.tokenizer.encode(text := self.render(kept, place))).ids) - limit) > 0:
            if len(users := [n for n, turn in enumerate(kept) if turn.role == "user"]) > 1:
                del kept[users[0] : users[1]]
                continue
            longest = max(range(len(kept)), key=lambda n: len(kept[n].content))
            role, content = kept[longest]
            if not (offsets := self.tokenizer.encode(content).offsets):
                raise InputError(f"The chat template alone has over {limit} tokens. Raise `data.max_length`.")
            kept[longest] = Turn(role, content[: offsets[max(len(offsets) - excess, 0)][0]])
        return encoding.ids, self._assistant_positions(kept, text, encoding, place), kept != list(turns)

    def _assistant_positions(self, turns: list[Turn], text: str, encoding: Encoding, place: Place) -> list[int]:
        positions: list[int] = []
        for number, (role, content) in enumerate(turns):
            if role != "assistant" or not number:
                continue
            turn_start = len(commonprefix([text, self.render(turns[:number], place)]))  # noqa: RUF071 (not paths)
            written = content if text.startswith(content, turn_start) else content.strip()  # some templates trim
            if (start := text.find(written, turn_start)) < 0:  # the template has rewritten it
                continue
            stop = start + len(written)
            own = [n for n, (first, last) in enumerate(encoding.offsets) if first < stop and last > start]
            if own and encoding.ids[own[-1] + 1 : own[-1] + 2] == [self.end_id]:
                own.append(own[-1] + 1)
            positions += own
        return positions
