import unicodedata

import pytest

from slopewise.errors import InputError
from slopewise.table.names import Finder, printable

NAMES = ["Body Mass", "나이", "age", "Age"]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("body_mass", "Body Mass"),
        (unicodedata.normalize("NFD", "나이"), "나이"),
        ("Age", "Age"),
        ("height", None),
    ],
)
def test_find_column(wanted, found):
    assert Finder(NAMES).find(wanted) == found


def test_an_ambiguous_name_is_refused():
    with pytest.raises(InputError, match="'age', 'Age'"):
        Finder(NAMES).find("AGE")


def test_an_unknown_name_gets_the_nearest_and_a_short_list():
    with pytest.raises(InputError, match=r"did you mean 'Body Mass'.* and 92 more"):
        Finder(NAMES + [f"x{i}" for i in range(100)]).require("bodymas")


def test_printable():
    assert printable("서울\x1b[31m\n\u202e") == r"서울\x1b[31m\n\u202e"
