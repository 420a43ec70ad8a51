"""The lessons and the notebook run, and show what their words promise."""

from importlib.resources import files

import nbformat
import pytest

import slopewise as sw
from slopewise import lessons

SHOWN = {
    "linear": ["27.666667", "[11.011 15.019 21.031]", "would be safe"],
    "logistic": ["0.693147", "100.00%", "separate"],
    "classify": ["badly scaled", "held out", "majority-class baseline"],
    "softmax": ["1.098612", "[0. 0. 1.]", "100.00%"],
    "xor": ["0.693147      50.00%", "no better than a constant", "100.00%", "[0 1 1 0]"],
}


@pytest.mark.parametrize("name", lessons.NAMES)
def test_a_lesson_shows_what_it_says(name, capsys):
    lessons.run(name)
    text = capsys.readouterr().out
    for words in "hypothesis", "cost", *SHOWN[name]:
        assert words in text
    assert text.strip().splitlines()[-1].strip().startswith("slopewise ")


def test_the_command_lists_and_refuses(command):
    assert [line.split()[2] for line in command("lesson").stdout.splitlines()] == list(lessons.NAMES)
    with pytest.raises(sw.InputError, match="the lessons are linear"):
        lessons.run("calculus")


def test_the_packaged_table_is_the_example(penguins):
    assert (files(lessons) / "penguins.csv").read_bytes() == penguins.read_bytes()


def test_the_notebook_runs_the_lessons(penguins, capsys):
    notebook = nbformat.read(penguins.parent / "lessons.ipynb", as_version=4)
    nbformat.validate(notebook)
    cells, variables = [cell.source for cell in notebook.cells if cell.cell_type == "code"], {}
    assert cells == [step.code for name in lessons.NAMES for step in lessons.steps_of(name) if step.code]
    for cell in cells:
        exec(cell, variables)
    assert "[0 1 1 0]" in capsys.readouterr().out
