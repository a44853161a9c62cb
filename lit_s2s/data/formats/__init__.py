"""One file for each layout, with its name, its signature and its reader. Each record type lists those that it reads."""

from lit_s2s.data.formats import csv, json, jsonl, parquet, text, tsv, xlsx

SHARED = (jsonl.FORMAT, json.FORMAT, tsv.FORMAT, csv.FORMAT, xlsx.FORMAT, parquet.FORMAT, text.FORMAT)
