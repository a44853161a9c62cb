"""Parquet files. Messages give a row's number as its line."""

import json
from collections.abc import Iterator
from typing import Any

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with file.unpacked() as source, file.parsed_as("Parquet file"):
        table = ParquetFile(source)
        # The datasets library stores classes and tags as numbers, and their names here.
        features = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        classes = {name: _class_names(feature) for name, feature in features.get("features", {}).items()}
        rows = (row for batch in table.iter_batches(256, use_threads=False) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Row({name: _plain(value, classes.get(name)) for name, value in row.items()}, file.at(number))


def _class_names(feature: Any) -> list[str] | None:
    if isinstance(feature, list):
        return _class_names(feature[0])
    return _class_names(feature["feature"]) if "feature" in feature else feature.get("names")


def _plain(value: Any, names: list[str] | None) -> Any:
    if isinstance(value, list):
        return [_plain(item, names) for item in value]
    if names and isinstance(value, int):
        return names[value] if value >= 0 else None  # -1 marks a row with no label
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


FORMAT = Format("parquet", Rank.MARKED, lambda file, context: file.binary_format == "parquet", _read)
