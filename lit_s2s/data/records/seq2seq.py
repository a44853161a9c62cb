"""The record of text-to-text tasks."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from lit_s2s.data.context import ReadContext
from lit_s2s.data.demo import numbers
from lit_s2s.data.formats import SHARED, alpaca, chat, doccano, label_studio, lcsts, parallel, prefix
from lit_s2s.data.record import Record
from lit_s2s.data.rows import Row, as_lines, take_roles

_SOURCES = (
    "source src source_text src_text input input_text inputs instruction prompt question query article document "
    "content short_text text abst abstract 原文 输入 问题 上联 正文 内容 文本 摘要"
)
_TARGETS = (
    "target tgt target_text tgt_text output output_text targets response completion answer summary title headline "
    "highlights 译文 输出 答案 回答 下联 标题 abstract 摘要 prediction"
)


@dataclass
class Pair(Record):
    source: str
    target: str | None
    turns: tuple[chat.Turn, ...] = ()  # of a conversation; the source is their texts, a line each

    task = "seq2seq"
    roles: ClassVar = {"source": tuple(_SOURCES.split()), "target": tuple(_TARGETS.split())}
    formats: ClassVar = (*SHARED, lcsts.FORMAT, parallel.FORMAT)
    row_formats = (label_studio.FORMAT, doccano.FORMAT, chat.FORMAT, alpaca.FORMAT, prefix.FORMAT)

    @classmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        values, extra = take_roles(row, context, ["source", "target"] if context.labelled else ["source"])
        source = as_lines(values["source"], "source", row.place, context.notices)
        turns = values.get("turns", ())
        if not context.labelled:
            return cls(source, None, turns, place=row.place, extra=extra)
        target = as_lines(values["target"], "target", row.place, context.notices)
        if not source.strip() or not target.strip():
            context.notices.add("records skipped for an empty source or target", row.place)
            return None
        return cls(source, target, turns, place=row.place, extra=extra)

    @classmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return numbers.generate(seed)

    def to_json(self) -> dict[str, Any]:
        return self.texts()

    def texts(self) -> dict[str, str]:
        return {"source": self.source} if self.target is None else {"source": self.source, "target": self.target}
