"""slopewise lesson"""

from typing import Annotated

import typer

from slopewise import lessons


def lesson(name: Annotated[str | None, typer.Argument(help=", ".join(lessons.NAMES))] = None) -> None:
    """Run a short lesson, from a straight line to XOR. With no name, list them.

    Example: slopewise lesson linear
    """
    if name is not None:
        lessons.run(name.lower())
        return
    for each in lessons.NAMES:
        print(f"slopewise lesson {each:10}{lessons.title_of(each)}")
