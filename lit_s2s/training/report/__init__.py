"""``report.html``: one file with no scripts, which fetches nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lit_s2s.evaluation.base import Evaluation
from lit_s2s.metrics.names import by_type, commonest_types, overall, shown
from lit_s2s.storage.atomic import write_text
from lit_s2s.training.callbacks.best import BestModel
from lit_s2s.training.callbacks.history import SPEED
from lit_s2s.training.report.charts import chart


def write_report(path: Path, title: str, results: Mapping[str, Evaluation], best: BestModel, settings: str) -> None:
    series = best.history.series
    metrics = [name for name in overall(best.evaluation.scores) if name not in ("count", "loss", "perplexity")]
    metrics = sorted(metrics, key=lambda name: name != best.monitor)[:4]
    curves: dict[str, dict[str, Any]] = {
        "Loss": {"training": series("train/loss"), "validation": series("val/loss")},
        "Validation scores": {name: series(f"val/{name}") for name in metrics or ["perplexity"]},
        "Tokens per second": {"training": series(SPEED)},
        "Learning rate": {"training": series("train/lr")},
    }
    environment = Environment(loader=PackageLoader(__name__, ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"shown": shown, "overall": overall, "by_type": by_type, "commonest_types": commonest_types}
    page = environment.get_template("page.html").render(
        title=title,
        best=best,
        steps=best.history.step,
        results={split: result for split, result in results.items() if result.scores},
        charts={name: chart(lines, best.history.step) for name, lines in curves.items() if any(lines.values())},
        settings=settings,
    )
    write_text(path, page)
