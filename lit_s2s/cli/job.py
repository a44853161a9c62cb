"""One run, from a resolved configuration to its last words."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_s2s.cli.console import import_lightning_quietly, quoted, score_table
from lit_s2s.cluster import is_first_rank
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError, log, suggest
from lit_s2s.settings import build, check_arguments, check_range

if TYPE_CHECKING:
    from lit_s2s.tasks.loading import Task

HANDOVER = "LIT_S2S_JOB"  # the variable in which another process is given the resolved configuration
_NEEDED = ("task", "model", "tokenizer", "data", "optim", "trainer", "checkpoint", "seed", "output_dir", "resume")


def check_layout(config: dict[str, Any]) -> None:
    """Refuse what is wrong with the outer keys. Each group's own keys are checked by the class that takes them."""

    def layout(
        task: dict[str, Any],
        model: dict[str, Any],
        tokenizer: dict[str, Any],
        data: dict[str, Any],
        optim: dict[str, Any],
        trainer: dict[str, Any],
        checkpoint: dict[str, Any],
        decode: dict[str, Any],
        logger: dict[str, Any] | None,
        seed: int,
        output_dir: str | int,
        data_dir: str | int,
        resume: bool,
    ) -> None: ...

    def model(
        architecture: str | None, pretrained: str | None, config: dict[str, Any], activation_checkpointing: bool
    ) -> None: ...

    check_arguments(layout, config, "")
    for name in _NEEDED:
        if name not in config:
            raise InputError(f"The configuration has no {name}. Start from the config.yaml of a run.")
    check_arguments(model, config["model"], "model")
    check_range("seed", config["seed"], 0, 2**32 - 1)
    if (name := config["task"].get("name")) not in RECORD_TYPES:
        raise InputError(f"There is no task {name!r}. {suggest(str(name), RECORD_TYPES)}")


def run_job(config: dict[str, Any]) -> None:
    folder = Path(str(config["output_dir"])).expanduser()
    data = dict(config["data"])
    is_demo = data.get("train") is None
    if is_demo:
        if data.get("val") or data.get("test"):
            raise InputError("data.val or data.test is named without data.train. Name the training data too.")
        model = config["model"]["pretrained"] or "a small model from scratch"
        record_type = RECORD_TYPES[config["task"]["name"]]
        log.info("Demo: no data was named, so this trains %s on %s.", model, record_type.demo_data)
        data["train"], data["val"] = record_type.demo(config["seed"])

    import_lightning_quietly()
    from lit_s2s.training.datamodule import TextDataModule
    from lit_s2s.training.run import Run

    run = Run(
        build_task(config), build(TextDataModule, {"seed": config["seed"], **data}, "data"), config, is_demo=is_demo
    )
    results = run.fit()
    if not is_first_rank():
        return

    for split, result in results.items():
        print(score_table(split, result.scores, result.notes))
    print(f"\nThe best model is in {folder / 'model'}, and the report in {folder / 'report.html'}")
    given = "--input FILE"
    if is_demo:
        task = run.best_model()
        inputs = [record.prompt() for record in Reader(record_type).read(data["val"][:5])]
        print("It makes these of inputs that it was not trained on:")
        print("\n".join(f"  {task.describe(prediction)}" for prediction in task.predict(inputs)))
        given = f"--text {quoted(inputs[0])}"
    print(f"\nUse it:\n  lit-s2s predict {quoted(str(folder / 'model'))} {given}")
    if is_demo:
        print(f"Train on your own file:\n  lit-s2s train task={config['task']['name']} data.train=FILE")


def build_task(config: dict[str, Any]) -> "Task":
    from lit_s2s.tasks.registry import module_for

    own = dict(config["task"])
    module = module_for(own.pop("name"))
    if config.get("decode"):
        own["decode"] = config["decode"]
    check_arguments(module, own, "task")
    model = {"pretrained": None, **config["model"]}
    return module(**model, tokenizer=config["tokenizer"], optim=config["optim"], **own)


def check_free(config: dict[str, Any]) -> None:
    folder = Path(str(config["output_dir"])).expanduser()
    if not folder.exists():
        return
    if folder.is_dir() and all(path.name == "logs" or path.name.endswith(".draft") for path in folder.iterdir()):
        return
    if not config["resume"]:
        raise InputError("output_dir is not empty. Choose another, or go on with resume=true.", folder)
    if not (folder / "config.yaml").is_file():
        raise InputError("output_dir holds files but no run to go on from. Choose another.", folder)
