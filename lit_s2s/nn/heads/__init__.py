"""The layers on top of a backbone, with their losses and their decoding."""

from collections.abc import Callable
from typing import Any

from lit_s2s.nn.heads import classify, embed, language, ner, relation, simbert
from lit_s2s.nn.network import Head

# By task: (spec, backbone) -> head.
HEADS: dict[str, Callable[[Any, Any], Head]] = {
    **dict.fromkeys(("seq2seq", "mlm", "clm", "span_corruption"), language.build_head),
    **{"ner": ner.build_head, "classify": classify.ClassifyHead, "relation": relation.build_head},
    **{"embed": embed.EmbedHead, "simbert": simbert.SimbertHead},
}
