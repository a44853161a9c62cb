"""``export`` and ``import``."""

from argparse import Namespace
from importlib import import_module
from pathlib import Path

from lit_s2s.cli.console import import_quietly
from lit_s2s.cli.output import check_new_folder


def export_model(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_quietly("lightning")
    from lit_s2s.tasks.loading import load

    model = load(options.model, pre_tokenize=options.pre_tokenize, module=options.module)
    import_module(f"lit_s2s.interop.to_{options.to}").export(model, output)
    print(f"The model is in {output}")


def import_model(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_quietly("lightning")
    from lit_s2s.interop.import_bert4torch import convert

    task = convert(Path(options.file).expanduser(), options.base, options.tags)
    task.save(output)
    print(f"The {task.builder.task} model is in {output}")
