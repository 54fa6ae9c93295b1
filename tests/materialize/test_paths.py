"""The rules for a delivery's paths and its destination."""

import pytest

from waypost.languages.faults import Fault
from waypost.materialize.paths import check_paths, declared_path_problems, resolve_destination


@pytest.mark.parametrize(
    ("paths", "rule"),
    [
        ([""], "is empty"),
        (["/a"], "must be relative"),
        (["\\a"], "must be relative"),
        (["C:/a"], "must be relative"),
        (["c:a"], "must be relative"),
        (["a\0"], "NUL"),
        (["a//b"], "empty segment"),
        (["a/"], "empty segment"),
        (["./a"], "'..' segment"),
        (["a\\..\\b"], "'..' segment"),
        (["я" * 128], "255 bytes"),
        (["a/" * 2048 + "a"], "4095 bytes"),
        (["a/b", "a\\b"], "duplicate"),
        (["a/b/c", "a.txt", "a"], "as a directory"),
    ],
)
def test_each_rule_holds_as_declared_and_as_rendered(paths, rule):
    with pytest.raises(Fault, match=rule):
        check_paths(paths)
    assert [rule in message for _, message in declared_path_problems(paths)] == [True]


def test_sound_paths_keep_their_order_and_get_forward_slashes():
    assert check_paths(["b\\c", "A", "a", "ab/..c", "x" * 255]) == ["b/c", "A", "a", "ab/..c", "x" * 255]


def test_tags_do_not_make_a_declared_path_wrong():
    paths = ["{{a}}", "{{b}}/c", "{{" + "n" * 300 + "}}", "x" * 255 + "{{a}}", "{{#eq a '/../'}}x{{/eq}}", ".{{a}}"]
    assert declared_path_problems(paths) == []


def test_all_declared_problems_are_reported_at_once():
    paths = ["{{a}}/../x", "{{a}}", "{{a}}", "{{a}}/b", "ok"]
    assert [index for index, _ in declared_path_problems(paths)] == [0, 2, 3]


@pytest.mark.parametrize("destination", ["../x", "/srv/x", "~/x", "-x", "a\\sb"])
def test_without_a_project_the_destination_is_not_confined(destination):
    assert resolve_destination(destination, None) == destination


@pytest.mark.parametrize("destination", ["", "a\0", "x" * 256, "a\\nb", "a\\\\b"])
def test_a_destination_that_cannot_work_is_refused(destination):
    with pytest.raises(Fault, match="basePath"):
        resolve_destination(destination, None)


def test_a_project_anchors_the_destination():
    assert [resolve_destination(text, "/p/one") for text in (".", "a/../b/", "/p/one/c")] == [
        "/p/one",
        "/p/one/b",
        "/p/one/c",
    ]


@pytest.mark.parametrize("destination", ["..", "a/../../two", "/p/one-more", "/", "~", "~/x"])
def test_a_project_confines_the_destination(destination):
    with pytest.raises(Fault, match="outside the project"):
        resolve_destination(destination, "/p/one")
