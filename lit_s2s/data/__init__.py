"""Files to records. No torch."""

from lit_s2s.data.record import Record
from lit_s2s.data.records.classify import ClassifyRecord
from lit_s2s.data.records.embed import EmbedRecord, SimbertRecord
from lit_s2s.data.records.ner import Document
from lit_s2s.data.records.relation import RelationRecord
from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.data.records.text import ContinuedText, GappedText, MaskedText

RECORD_TYPES: dict[str, type[Record]] = {
    record.task: record
    for record in (
        *(Pair, Document, MaskedText, ContinuedText, GappedText),
        *(ClassifyRecord, RelationRecord, EmbedRecord, SimbertRecord),
    )
}
