"""The AMX kernel on any CPU, through a plain model of its instructions, and who is offered it."""

import ctypes
import re
import runpy
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import binding, ir
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._kernels import jit
from bregdask._kernels.ivf.scan import InvertedLists, Probes, Shortlists
from bregdask._kernels.screens import amx, arm, choice

pytestmark = pytest.mark.xdist_group("amx")
AMX = choice.BACKENDS["amx"]
INSTRUCTIONS = ["ldtilecfg", "tilerelease", "tileloadd64", "tilestored64", "tdpbsud"]
NUMBER = ir.IntType(64)


def memory(address, lines, size, stride):
    span = (ctypes.c_uint8 * ((lines - 1) * stride + size)).from_address(address)
    return np.ndarray((lines, size), np.uint8, span, strides=(stride, 1))


class Registers(threading.local):
    """What Intel's manual says that each instruction does. An assertion stands for a fault."""

    tiles = None

    def ldtilecfg(self, address, *_):
        config = memory(address, 1, 64, 0)[0]
        sizes, lines = config[16:32].view("<u2"), config[48:56]
        assert config[0] == 1
        assert not np.r_[config[1:16], config[32:48], config[56:]].any()
        assert sizes.max() <= 64
        assert lines.max() <= 16
        self.tiles = [np.zeros(shape, np.uint8) for shape in zip(lines, sizes, strict=True)]

    def tilerelease(self, *_):
        self.tiles = None

    def tileloadd64(self, tile, address, stride):
        self.tiles[tile][...] = memory(address, *self.tiles[tile].shape, stride)

    def tilestored64(self, tile, address, stride):
        memory(address, *self.tiles[tile].shape, stride)[...] = self.tiles[tile]

    def tdpbsud(self, sums, signed, unsigned):
        assert len({sums, signed, unsigned}) == 3
        a, b = self.tiles[signed].view(np.int8), self.tiles[unsigned]
        by_feature = b.reshape(len(b), -1, 4).transpose(0, 2, 1).reshape(4 * len(b), -1)
        self.tiles[sums].view(np.int32)[...] += a.astype(np.int32) @ by_feature.astype(np.int32)


REGISTERS, DONE, FAULTS = Registers(), Counter(), []


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
def execute(number, *operands):
    DONE[INSTRUCTIONS[number]] += 1
    try:
        getattr(REGISTERS, INSTRUCTIONS[number])(*operands)
    except (AssertionError, TypeError, ValueError) as fault:
        FAULTS.append((INSTRUCTIONS[number], fault))


def call_the_model(builder, instruction, *operands):
    numbers = [
        (builder.zext if isinstance(each.type, ir.IntType) else builder.ptrtoint)(each, NUMBER)
        for each in operands
    ]
    numbers = [NUMBER(INSTRUCTIONS.index(instruction)), *numbers, *[NUMBER(0)] * 3][:4]
    jit.call(builder, "amx_model", ir.VoidType(), *numbers)


@pytest.fixture
def modelled(monkeypatch):
    """Under a name of its own, so that its compiled code is never taken for the real kernel's."""
    backend, real = replace(AMX, name="amx-model"), choice.available()
    binding.add_symbol("amx_model", ctypes.cast(execute, ctypes.c_void_p).value)
    monkeypatch.setattr(amx, "_emit", call_the_model)
    monkeypatch.setitem(choice.KERNELS, backend.name, (backend, choice.BACKENDS["blas"]))
    for table in (choice.BACKENDS, choice.TILES):
        monkeypatch.setitem(table, backend.name, backend)
    monkeypatch.setattr(choice, "available", lambda: [backend.name, *real[real[0] == "amx" :]])
    monkeypatch.delenv(choice.SETTING, raising=False)
    DONE.clear()
    FAULTS.clear()
    yield
    assert not FAULTS
    assert DONE["tdpbsud"]
    assert DONE["ldtilecfg"] == DONE["tilerelease"]


@pytest.mark.slow
@pytest.mark.parametrize(("measure", "width"), [("euclidean", 64), ("cosine", 150)])
def test_an_exact_search_finds_the_neighbours_of_a_brute_force(modelled, measure, width):
    random = np.random.default_rng(width)
    x, groups = random.normal(size=(420, width)), random.integers(40, size=420)
    found = bd.nearest_neighbors(bd.as_features(x, groups=groups), measure, 3, strategy="brute")

    distances = np.where(groups[:, None] == groups, np.inf, cdist(x, x, measure))
    np.testing.assert_array_equal(found["neighbor"], distances.argsort(axis=1)[:, :3])


@pytest.mark.slow
@pytest.mark.parametrize("width", [64, 68, 300])
def test_codes_that_end_inside_a_line_are_not_multiplied_with_the_next(modelled, width):
    random, rows = np.random.default_rng(width), 70
    codes, queries = random.integers(-90, 91, (2, rows, width), np.int8)
    bias, cell, numbers = random.integers(-99, 99, rows), np.arange(rows) // 69, np.arange(rows)
    found = Shortlists(queries, np.full(rows, -1, np.int32), rows, -(2**31))
    probes = Probes.of(np.tile(np.uint16([0, 1]), (rows, 1)), 2)
    found.scan(InvertedLists.of(cell, codes, bias, numbers, numbers), probes)

    closeness = queries.astype(int) @ codes.T.astype(int) + bias
    np.testing.assert_array_equal(found.closeness, -np.sort(-closeness))
    np.testing.assert_array_equal(found.positions, np.argsort(-closeness, kind="stable"))


def test_the_inner_loop_multiplies_each_register_that_it_loads_twice():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "arm.py"))
    target = jit.Target("x86_64-unknown-linux-gnu", "sapphirerapids", "")
    text = script["assembly"](AMX, target)
    counts = Counter(line.split()[0] for line in script["inner_loop"](text))
    assert counts["tdpbsud"] == counts["tileloadd"] == 4
    assert not re.search(r"call|zmm.*(Spill|Reload)", text)


@pytest.mark.parametrize(
    ("system", "has", "answer", "best"),
    [
        ("linux-gnu", True, 0, "amx"),
        ("linux-gnu", True, -1, "avx512-vnni"),
        ("linux-gnu", False, None, "avx512-vnni"),
        ("windows-msvc", True, None, "avx512-vnni"),
    ],
)
def test_it_is_chosen_only_once_linux_has_allowed_it(system, has, answer, best, monkeypatch):
    features = "+avx512f,+avx512bw,+avx512vnni" + ",+amx-tile,+amx-int8" * has
    asked, target = [], jit.Target(f"x86_64-unknown-{system}", "generic", features)

    def syscall(*numbers):
        asked.append([number.value for number in numbers])
        return answer

    for module in (jit, amx, arm):
        monkeypatch.setattr(module, "target", lambda: target)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(syscall=syscall))
    monkeypatch.setattr(choice, "available", choice.available.__wrapped__)
    monkeypatch.delenv(choice.SETTING, raising=False)
    assert choice.choose(64)[0].name == choice.choose_for_bytes(64).name == best
    assert asked[:1] == ([] if answer is None else [[158, 0x1023, 18]])
    assert choice.choose(63)[0].name == choice.choose_for_bytes().name == "avx512-vnni"
