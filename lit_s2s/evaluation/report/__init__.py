"""The report of a run or of an evaluation: one HTML file with no scripts, which fetches nothing."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from lit_s2s.evaluation.report.charts import Chart
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.metrics.names import by_type, commonest_types, overall, shown


def render_report(
    title: str, summary: str, results: Mapping[str, Evaluation], charts: Mapping[str, Chart], settings: str = ""
) -> str:
    """``results`` and ``charts`` are by their headings."""
    environment = Environment(loader=PackageLoader(__name__, ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"shown": shown, "overall": overall, "by_type": by_type, "commonest_types": commonest_types}
    results = {heading: result for heading, result in results.items() if result.scores}
    page = environment.get_template("page.html")
    return page.render(title=title, summary=summary, results=results, charts=charts, settings=settings)
