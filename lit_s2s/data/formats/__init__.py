"""The formats that every task reads, in the order that detection tries them."""

from lit_s2s.data.formats.binary_tables import BINARY_FORMATS
from lit_s2s.data.formats.delimited import DELIMITED_FORMATS
from lit_s2s.data.formats.json_files import JSON_FORMATS
from lit_s2s.data.formats.plain import TEXT
from lit_s2s.data.record import Format


def formats(**own: Format) -> dict[str, Format]:
    """A task's own formats come before the looser shared ones, or replace those of the same name."""
    looser = {name: kind for name, kind in (DELIMITED_FORMATS | {"text": TEXT}).items() if name not in own}
    return BINARY_FORMATS | JSON_FORMATS | own | looser
