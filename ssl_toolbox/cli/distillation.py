"""`distill` and `cache-teacher`."""

import argparse
from typing import Any

from ssl_toolbox.cli.options import add_command, add_overrides, keywords_of, overrides_of


def add_commands(commands: Any) -> None:
    command = add_command(commands, "distill", "teach a small, fast model what a model from fit knows")
    command.add_argument("folder", metavar="RUN", help="a folder that fit wrote")
    command.add_argument("--student", required=True, metavar="NAME", help="a timm or Hugging Face name, or a folder")
    command.add_argument("--out", required=True, metavar="DIR", help="the student's run folder")
    command.add_argument("--minutes", type=float, metavar="N", help="train for about this long (default: 15 epochs)")
    command.add_argument("--image-size", type=int, metavar="PX", help="default: the teacher's")
    command.add_argument("--test", metavar="DATA", help="labelled images that score both models (default: the run's)")
    command.add_argument("--seed", type=int, default=0)
    add_overrides(command, "changes to the recipe, such as 'optimizer lr 0.001'")
    command.set_defaults(run=_distill)

    command = add_command(
        commands, "cache-teacher", "store a teacher's outputs, so that KD can train without running it"
    )
    command.add_argument("--cfg", required=True, help="the student's config, which names the data and the teacher")
    command.add_argument("--out", required=True, metavar="FILE", help="the cache to write, for KD's key 'cache'")
    add_overrides(command, "config overrides, such as 'train trainer teacher PATH'")
    command.set_defaults(run=_cache_teacher)


def _distill(options: argparse.Namespace) -> None:
    from ssl_toolbox.project.distilling.distill import distill

    keywords = keywords_of(options, "student", "minutes", "image_size", "test", "seed")
    distill(options.folder, options.out, overrides=overrides_of(options), **keywords)


def _cache_teacher(options: argparse.Namespace) -> None:
    from ssl_toolbox.experiments.teacher_cache import cache_teacher

    cache_teacher(options.cfg, options.out, overrides=overrides_of(options))
