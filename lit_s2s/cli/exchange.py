"""``export`` and ``import``."""

from argparse import Namespace
from importlib import import_module
from pathlib import Path

from lit_s2s.cli.console import import_lightning_quietly
from lit_s2s.storage.atomic import check_new_folder


def export(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_lightning_quietly()
    from lit_s2s.tasks.loading import load

    import_module(f"lit_s2s.interop.to_{options.to}").export(load(options.model), output)
    print(f"The model is in {output}")


def take_in(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_lightning_quietly()
    from lit_s2s.interop.from_peers import convert

    task = convert(Path(options.file).expanduser(), options.base, options.tags)
    task.save(output)
    print(f"The {task.record_type.task} model is in {output}")
