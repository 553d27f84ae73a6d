"""Numbers, tables and users' text in reports."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen.report.formatting import (
    align,
    fenced,
    format_rate,
    format_seconds,
    markdown_text,
)

SECONDS_IN = {"s": 1, "ms": 1e-3, "us": 1e-6}


@given(st.floats(1e-9, 1e3))
def test_a_time_keeps_four_digits(seconds):
    number, unit = format_seconds(seconds).split()
    assert float(number) * SECONDS_IN[unit] == pytest.approx(seconds, rel=5.1e-4)


def test_rates():
    assert format_rate(None, 448) == "-"
    assert format_rate(1.2345, None) == "1.23"
    assert format_rate(224.4, 448) == "224 (50% of peak)"


def test_columns_line_up():
    assert align([["a", "bbb", ""], ["cc", "d", "e"]]) == ["a   bbb", "cc  d    e"]


@given(st.text("`a\n ", max_size=20))
def test_no_text_closes_its_code_block(text):
    first, *inside, last = fenced(text, "").split("\n")
    assert first == last
    assert not any(first in line for line in inside)


@given(st.text("a|*_<>[]`\\ \n", max_size=20))
def test_markdown_shows_text_as_it_is(text):
    escaped = markdown_text(text)
    assert re.sub(r"\\(.)", r"\1", escaped) == " ".join(text.split())
    assert re.fullmatch(r"(\\.|[a ])*", escaped)
