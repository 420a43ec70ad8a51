"""How terms that other terms determine are explained."""

import numpy as np

import slopewise as sw

RNG = np.random.default_rng(0)
STREET = np.arange(300) % 60
TABLE = {
    "street": [f"s{number:02}" for number in STREET],
    "town": [f"t{number:02}" for number in STREET // 3],
    "rate": RNG.normal(size=60)[STREET],
    "y": RNG.normal(size=300),
}


def collinear(table, **options):
    return [finding for finding in sw.fit(table, **options).findings if finding.kind == "collinear"]


def test_plain_columns_come_first_and_a_category_gets_one_finding():
    rate, town = collinear(TABLE)
    assert rate.message.startswith("rate is determined by street")
    assert town.message == "town is determined by street, so it is left out; to keep it, drop street instead."
    assert town.terms == [f"town=t{number:02}" for number in range(1, 20)]


def test_a_category_that_loses_only_some_levels_is_not_called_left_out():
    (street,) = collinear(TABLE, features=["town", "street"])
    assert street.message.startswith("19 of the 59 terms of street")
    assert "from town and its other levels" in street.message
    assert len(street.terms) == 19


def test_many_plain_columns_do_not_hide_a_category():
    findings = collinear(TABLE | {f"copy{number}": TABLE["rate"] * (number + 2) for number in range(10)})
    assert [finding.terms[0] for finding in findings[9:]] == ["copy8", "copy9", "town=t01"]
