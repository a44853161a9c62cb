"""Files to records. No torch."""

from lit_s2s.data.classify import Classified
from lit_s2s.data.ner import Document
from lit_s2s.data.record import Record
from lit_s2s.data.relation import Related
from lit_s2s.data.seq2seq import Pair
from lit_s2s.data.text import ContinuedText, GappedText, MaskedText

RECORD_TYPES: dict[str, type[Record]] = {
    record.task: record for record in (Pair, Document, MaskedText, ContinuedText, GappedText, Classified, Related)
}
