"""``evaluate``."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from lit_s2s.cli import models
from lit_s2s.cli.console import score_table
from lit_s2s.cli.output import open_output
from lit_s2s.cluster import is_first_rank
from lit_s2s.data.batching import RecordBatches
from lit_s2s.data.paths import find_files
from lit_s2s.data.writing.sheets import SHEET_SUFFIXES, json_line
from lit_s2s.data.writing.tables import write_errors
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.progress import Bar
from lit_s2s.storage.atomic import real_path
from lit_s2s.storage.exported import ExportedModel


def run_evaluate(options: Namespace) -> None:
    outputs = models.check_inputs(find_files([options.file]), options, ["--errors", "--report"])
    if len(set(map(real_path, outputs.values()))) < len(outputs):
        raise InputError("--errors and --report are the same file. Name two.", options.report)
    saved = models.open_model(options, "lightning")
    models.check_spares_model(outputs, options)
    if options.scores and saved.processor_type.record_type.task != "seq2seq":
        raise InputError(f"--scores {options.scores} is for seq2seq models. Leave it out.")
    result = _evaluate(saved, options)
    if not is_first_rank():
        return
    print(json_line(result.scores | result.notes), flush=True)
    if sys.stdout.isatty():
        print(f"\n{score_table(options.file, result.scores, result.notes)}")
    if path := outputs.get("--report"):
        from lit_s2s.evaluation.report import render_report

        title = f"{saved.processor_type.record_type.task}: {options.model}"
        with open_output(path) as file:
            file.write(render_report(title, f"Scored on {options.file}.", {"Test": result}, {}))
        log.info("The report is in %s", path)
    if path := outputs.get("--errors"):
        _write_errors(path, result)


def _evaluate(saved: Any, options: Namespace) -> Evaluation:
    if isinstance(saved, ExportedModel):
        from lit_s2s.inference.scoring import score

        reader, notices = models.reader_for(saved, options), Notices()
        batches = RecordBatches(options.file, reader, options.batch_size, labelled=True, by_length=True)
        reader.notices.report()
        predictor = models.load_predictor(saved, options)
        result = score(predictor, Bar(batches, "scoring"), notices, keeps_errors=bool(options.errors))
        notices.report()
        return result
    from lit_s2s.training import inference

    task, data = models.task_and_data(saved, options, test=options.file)
    if options.scores:
        task.use_csl_scores()
    if options.errors:
        task.evaluator.keep_all_errors()
    return inference.evaluate(task, data, **models.hardware_options(options))


def _write_errors(path: Path, result: Evaluation) -> None:
    with open_output(path) as file:
        if path.suffix.lower() in SHEET_SUFFIXES:
            write_errors(file, path, result.errors)
        else:
            file.writelines(json_line(error) + "\n" for error in result.errors)
    log.info(
        "%s of %s records are wrong. They are in %s", f"{len(result.errors):,}", f"{result.scores['count']:,}", path
    )
