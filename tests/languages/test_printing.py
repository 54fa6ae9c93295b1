"""How values are written as text."""

import pytest

from waypost.languages.printing import UNDEFINED, print_number, print_value, spells


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (3.0, "3"),
        (-0.0, "0"),
        (0.1 + 0.2, "0.30000000000000004"),
        (1e21, "1e+21"),
        (1.2345678901234568e20, "123456789012345680000"),
        (2.0**53, "9007199254740992"),
        (1e-6, "0.000001"),
        (-1.5e-7, "-1.5e-7"),
        (1e-100, "1e-100"),
        (2**63 - 1, "9223372036854775807"),
    ],
)
def test_numbers_print_in_their_shortest_form(number, text):
    assert print_number(number) == text


def test_containers_quote_only_an_objects_strings():
    value = ["x", True, {"b": ["y"], "10": 'a"b', "2": None, "01": {}}]
    assert print_value(value, 100) == f'[x,true,{{"2":{UNDEFINED},"10":"a"b","b":[y],"01":{{}}}}]'


def test_printing_stops_ten_levels_down():
    value = 1
    for _ in range(12):
        value = [value]
    assert print_value(value, 100) == "[" * 11 + "[Circular]" + "]" * 11


@pytest.mark.parametrize(("value", "text"), [(None, ""), ([], ""), ([None, [], 2.0, [True, "a"]], ",,2,true,a")])
def test_eq_reads_an_array_as_its_joined_items(value, text):
    assert spells(value, text)[0]
    assert not spells(value, text + ",")[0]
