"""The sizes beyond which input is refused. They lie far above real use, and keep a broken file from filling memory."""

from typing import Any

from lit_s2s.errors import InputError, Place

RECORD_CHARACTERS = 10_000_000
NESTING = 100
WHOLE_FILE_BYTES = 1 << 31  # unpacked, for the formats that cannot be streamed


def too_long(place: Place) -> InputError:
    return InputError(
        f"this record has more than {RECORD_CHARACTERS:,} characters. Check its line ends and quotes, or split it.",
        place,
    )


def too_large(place: object) -> InputError:
    return InputError(
        f"a file of this format is read whole, and this one holds more than {WHOLE_FILE_BYTES >> 30} GiB. "
        "Split it, or save it as JSON lines.",
        place,
    )


def check_record(fields: dict[str, Any], place: Place) -> None:
    level: list[Any] = [fields]
    size = 0
    for _ in range(NESTING):
        values = [value for item in level for value in (item.values() if isinstance(item, dict) else item)]
        size += sum(len(value) if isinstance(value, str) else 1 for value in values)
        if size > RECORD_CHARACTERS:
            raise too_long(place)
        level = [value for value in values if isinstance(value, dict | list)]
        if not level:
            return
    raise InputError(f"this record is nested more than {NESTING} deep. Flatten it.", place)
