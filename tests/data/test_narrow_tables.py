"""Tables of few features, whose title or header of numbers looks much like a sample."""

import random
from collections import Counter

import pytest
from trees import read

import bregdask as bd

TITLES = ["Trees", "Table 1", "Survey of May, 2024", "2024", "# run 7", "Exported 2024-05-01"]
HEADERS = {
    "words": ["x", "z"],
    "from 0": ["0", "1"],
    "from 1": ["1", "2"],
    "wavelengths": ["450", "532"],
    "years": ["2019", "2020"],
}


def random_table(draw):
    """The text, its options, its title and header, and the values and labels that it holds."""
    width, separator = draw.choice([1, 2]), draw.choice(",,;\t |")
    place, name = draw.choice([None, "first", "last"]), draw.choice(["label", "y", "kind"])
    classes = draw.choice([["oak", "ash"], ["0", "1"], ["1", "2", "3"]])
    value = draw.choice(
        [lambda: round(draw.gauss(0, 5), 2), lambda: draw.randrange(4), lambda: draw.randrange(500)]
    )
    x = [[value() for _ in range(width)] for _ in range(draw.choice([2, 3, 4, 6, 10, 30]))]
    y = [draw.choice(classes) for _ in x]

    def line(cells, label):
        cells = {None: cells, "first": [label, *cells], "last": [*cells, label]}[place]
        return separator.join(map(str, cells))

    title = draw.choice([None, None, None, *TITLES])
    header = draw.choice([None, None, "pandas", *HEADERS])
    cells = width + bool(place)
    top = [title + separator.strip(" ") * draw.choice([0, cells - 1])] if title else []
    top += [""] * draw.randrange(2)
    if header:
        by_pandas = separator.join(map(str, range(cells)))
        top.append(by_pandas if header == "pandas" else line(HEADERS[header][:width], name))
    label = place and draw.choice([place, name] if header in HEADERS else [place])
    text = "\n".join([*top, *map(line, x, y), ""])
    return text, {"label": label}, title, header, (x, {"label": y} if place else {})


@pytest.mark.slow
def test_none_is_misread_without_a_word(write, caplog):
    draw, outcomes = random.Random(0), Counter()
    for _ in range(300):
        text, options, title, header, expected = random_table(draw)
        if title == "Trees" and len(expected[0][0]) == 1 and header not in (None, "words"):
            header = header if options["label"] else "the same text as one column named Trees"
        path = write(text)
        caplog.clear()
        try:
            outcome = "right" if read(path, **options) == expected else "warned"
        except bd.InputError as error:
            outcome, message = "stopped", str(error)
        if outcome == "stopped":
            # A title that passes for a sample has no label.
            unlabelled = title and "the label is missing" in message and "header=True" in message
            assert unlabelled or "Add header=True or header=False" in message, text
        if outcome == "warned" and not header.startswith("the same"):
            assert "header" in caplog.text, text
        outcomes[outcome, header in (None, "words") and not title] += 1
    assert not outcomes["warned", True]
    assert outcomes["stopped", True] <= outcomes["right", True] / 100


@pytest.mark.sweep
@pytest.mark.parametrize(
    "text",
    [
        "Table 1\nx,y\n{}",
        "Survey of May, 2024\n{}",
        "Survey of May, 2024,,\n\nx,y\n{}",
        "Results 2024\nx y\n{}",
        "2024\n{}",
        "# run 7\n{}",
    ],
)
@pytest.mark.parametrize("separator", ", ")
def test_a_title_with_a_number_is_no_sample(write, text, separator):
    table = text.replace("x,y", "x y").replace("x y", f"x{separator}y")
    rows = "1.5,2\n0.5,4\n7.25,1\n".replace(",", separator)
    assert read(write(table.format(rows))).values == [[1.5, 2], [0.5, 4], [7.25, 1]]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("top", "rows"),
    [
        ("0", "1.5\n0.5\n"),
        ("2019,2020", "313,39\n7,250\n"),
        ("Table 1\n450", "0.09\n7.7\n"),
        ("Trees\n0,1", "3,1\n2,0\n"),
        ("0,1", "23,127\n216,94\n"),
        ("0,1,2", "3,2,2\n0,3,1\n"),
        ("Trees\n450,532", "196,281\n640,395\n"),
    ],
)
def test_the_option_settles_a_first_row_that_could_be_either(write, refusal, top, rows):
    path = write(f"{top}\n{rows}")
    assert "Add header=True or header=False" in refusal(path)
    assert [len(read(path, header=given).values) for given in (True, False)] == [2, 3]


@pytest.mark.parametrize("text", ["1,2\n3,4\n5,6\n", "0,1\n2,3\n4,5\n", "1,2\n10,20\n30,40\n"])
def test_a_table_that_just_counts_keeps_its_first_row(write, text):
    assert len(read(write(text)).values) == 3
