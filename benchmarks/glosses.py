"""The 117,659 definitions of Princeton's WordNet 3.0, from Debian's wordnet-base."""

import os
from pathlib import Path

import numpy as np
from workloads import UnavailableError

WORDNET = Path(os.environ.get("WORDNET", "/usr/share/wordnet"))
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")


def glosses() -> tuple[list[str], np.ndarray]:
    """Each gloss with its examples, and its class: the number of its lexicographer file."""
    texts, classes = [], []
    for part in PARTS_OF_SPEECH:
        if not (path := WORDNET / f"data.{part}").exists():
            raise UnavailableError(f"install wordnet-base, or set WORDNET; no {path}")
        for line in path.read_text("ascii").splitlines():
            if not line.startswith(" "):  # as the lines of the licence do
                texts.append(line.partition("|")[2].strip())
                classes.append(int(line.split(maxsplit=2)[1]))
    return texts, np.array(classes)
