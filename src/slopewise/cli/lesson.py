"""slopewise lesson"""

import click

from slopewise import lessons
from slopewise.cli.flags import Command


@click.command(cls=Command)
@click.argument("name", required=False, help=", ".join(lessons.NAMES))
def lesson(name: str | None) -> None:
    """Run a short lesson, from a straight line to XOR. With no name, list them.

    Example: slopewise lesson linear
    """
    if name is not None:
        lessons.run(name.lower())
        return
    for each in lessons.NAMES:
        print(f"slopewise lesson {each:10}{lessons.title_of(each)}")
