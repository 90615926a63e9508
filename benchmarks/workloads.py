"""The data sets that `search.py` times, and the embeddings that one of them needs."""

import ast
import gzip
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "bregdask-bench"
MODEL = "Xenova/all-MiniLM-L6-v2"


class UnavailableError(Exception):
    """Says what to install."""


def log_normal(rows: int, features: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(size=(rows, features))


def clusters(rows: int, features: int) -> np.ndarray:
    """100 Gaussian clusters, as wide as they are far apart."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, features), np.float32)
    return x + random.standard_normal((100, features), np.float32)[random.integers(100, size=rows)]


def trajectories(rows: int, features: int) -> np.ndarray:
    """20 random walks whose steps are a thousandth of the distance between their starts."""
    random = np.random.default_rng(0)
    steps = 1e-3 * random.normal(size=(20, rows // 20, features))
    return (10 + random.normal(size=(20, 1, features)) + steps.cumsum(axis=1)).reshape(rows, -1)


def few_patterns(rows: int, features: int) -> np.ndarray:
    """Small integers whose rises and falls follow one of 4,000 patterns."""
    random = np.random.default_rng(0)
    signs = random.integers(-1, 2, (4000, features), np.int8)[random.integers(4000, size=rows)]
    return (signs * random.integers(1, 4, signs.shape, np.int8)).cumsum(axis=1, dtype=np.int8)


def fashion_mnist(rows: int, features: int) -> np.ndarray:
    """Xiao, Rasul and Vollgraf's images of clothes."""
    path = FASHION / "train-images-idx3-ubyte.gz"
    if not path.exists():
        raise UnavailableError(f"install dataset-fashion-mnist, or set FASHION_MNIST; no {path}")
    return np.frombuffer(gzip.decompress(path.read_bytes())[16:], np.uint8).reshape(-1, features)[
        :rows
    ]


def embeddings(rows: int, features: int) -> np.ndarray:
    """Sentences from the docstrings of our dependencies, embedded once and cached."""
    path = CACHE / "embeddings.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, _embed(_sentences(50_000)))
    return np.load(path)[:rows]


def _sentences(count: int) -> list[str]:
    found: dict[str, None] = {}
    for package in (
        "sklearn",
        "scipy",
        "pandas",
        "matplotlib",
        "numpy",
        "xarray",
        "prefect",
        "dask",
    ):
        for path in sorted(Path(find_spec(package).origin).parent.rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    text = " ".join((ast.get_docstring(node) or "").split())
                    found |= dict.fromkeys(re.findall(r"[A-Z][a-z]*(?: [^ .=>]+){3,24}\.", text))
            if len(found) >= count:
                return list(found)[:count]
    raise UnavailableError(f"the docstrings hold only {len(found)} sentences")


def _embed(sentences: list[str]) -> np.ndarray:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    tokens = [np.trim_zeros(each.ids, "b") for each in tokenizer.encode_batch(sentences)]  # 0 pads
    lengths = np.array(list(map(len, tokens)))
    out = np.empty((len(sentences), 384), np.float32)
    for length in np.unique(lengths):  # batches of one length need no padding
        same = np.flatnonzero(lengths == length)
        for rows in np.array_split(same, len(same) // 64 + 1):
            ids = np.array([tokens[row] for row in rows], np.int64)
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            out[rows] = model.run(None, feed)[0].mean(axis=1)
    return out


@dataclass(frozen=True)
class Workload:
    make: Callable[[int, int], np.ndarray]
    rows: int
    features: int
    measure: str
    k: int = 1
    queries: int = 0  # further rows to look up; with none, leave one out
    peer_sample: int = 0  # peers are timed on this many queries, and their time is scaled up
    kd_tree: bool = False

    def __str__(self) -> str:
        shape = f"{self.rows:,} × {self.features} {self.make.__name__.replace('_', ' ')}"
        asked = f"{self.queries:,} queries in " if self.queries else ""
        return f"{asked}{shape}, {self.measure}, k = {self.k}"


MAIN = {
    "lognormal": Workload(log_normal, 200_000, 18, "angle-entropy"),
    "clusters": Workload(clusters, 100_000, 128, "cosine"),
    "clusters-k10": Workload(clusters, 100_000, 128, "cosine", k=10),
    "fashion": Workload(fashion_mnist, 60_000, 784, "angle-modified-entropy"),
}
WORKLOADS = MAIN | {
    "trajectories": Workload(trajectories, 200_000, 18, "angle-entropy", kd_tree=True),
    "ties": Workload(few_patterns, 1_000_000, 16, "angle-tv", peer_sample=4096),
    "queries": Workload(clusters, 1_000_000, 128, "cosine", k=10, queries=10_000),
    "embeddings": Workload(embeddings, 50_000, 384, "cosine"),
    "clusters-k100": Workload(clusters, 100_000, 128, "cosine", k=100),
    "divergence": Workload(log_normal, 200_000, 18, "divergence-entropy"),
}
