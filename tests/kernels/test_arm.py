"""The ARM kernels, compiled for ARM on any machine, and which of them a CPU is offered."""

import ctypes
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from llvmlite import ir

from bregdask._kernels import jit
from bregdask._kernels.screens import arm, choice

MODEL = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "arm.py")))
LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-darwin24.1.0"
LOADS = {"ldr", "ldur", "ldp", "ld1r"}
COUNTING = {"add", "sub", "subs", "cmp", "b", "cbnz"}


def test_every_tile_that_arm_runs_is_modelled():
    arm_tiles = {name for name, backend in choice.TILES.items() if "neon" in backend.needs}
    assert arm_tiles <= set(MODEL.WORK)


@pytest.mark.parametrize("name", MODEL.WORK)
@pytest.mark.parametrize(
    ("triple", "cpu"),
    [(LINUX, "generic"), (LINUX, "neoverse-n1"), (LINUX, "neoverse-v1"), (MACOS, "apple-m1")],
)
def test_an_inner_loop_holds_its_arithmetic_and_its_loads_and_little_else(name, triple, cpu):
    """LLVM is told of no feature, as on a CPU where it finds none."""
    if (name, cpu) == ("cell-gaps", "generic"):
        pytest.skip("scheduled for a core that LLVM does not know, this loop spills a few totals")
    backend = choice.TILES[name]
    loop = MODEL.inner_loop(MODEL.assembly(backend, jit.Target(triple, cpu, "")))
    counts = Counter(map(MODEL.opcode, loop))
    registers = backend.rows * backend.columns * backend.depth // backend.height // 4
    turns = counts[MODEL.WORK[name][0]] // registers  # LLVM may unroll it
    assert turns >= 1
    for instruction in MODEL.WORK[name]:
        assert counts.pop(instruction) == turns * registers
    assert set(counts) <= LOADS | COUNTING, loop
    assert not any("[sp" in line for line in loop), "a register is spilled"
    assert counts.total() <= (0.5 if backend.interleaved_rows else 1) * turns * registers
    if backend.interleaved_rows:
        assert "ld1r" not in counts


def test_enabling_a_feature_keeps_the_others_and_those_turned_off(monkeypatch):
    """A Graviton's name implies SVE, which a virtual machine may hide."""
    monkeypatch.setattr(jit, "target", lambda: jit.Target(LINUX, "neoverse-v1", "+lse,-sve"))
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "f")
    builder = ir.IRBuilder(function.append_basic_block())
    for feature in ("dotprod", "i8mm", "dotprod"):
        jit.enable(builder, feature)
    assert function.attributes == {'"target-features"="+lse,-sve,+dotprod,+i8mm"'}


def linux(hwcap, hwcap2):
    return LINUX, SimpleNamespace(getauxval=lambda entry: {16: hwcap, 26: hwcap2}[entry.value])


def macos(**known):
    def sysctlbyname(name, value, size, new, new_size):
        feature = name.decode().removeprefix("hw.optional.arm.FEAT_")
        if feature not in known:
            return -1
        value[0] = known[feature]
        return 0

    return MACOS, SimpleNamespace(sysctlbyname=sysctlbyname)


@pytest.mark.parametrize(
    ("system", "best"),
    [
        (linux(0xFF, 0), "neon-float32"),
        (linux(0xFF | 1 << 20, 0), "neon-dotprod"),
        (linux(0xFF | 1 << 20, 1 << 13), "neon-i8mm"),
        (macos(), "neon-float32"),
        (macos(DotProd=1, I8MM=0), "neon-dotprod"),
        (macos(DotProd=1, I8MM=1), "neon-i8mm"),
        (("aarch64-pc-windows-msvc", None), "neon-float32"),
        (("powerpc64le-unknown-linux-gnu", None), "blas"),
    ],
)
def test_the_system_decides_the_kernel_where_llvm_lists_no_feature(system, best, monkeypatch):
    triple, library = system
    for module in (jit, arm):
        monkeypatch.setattr(module, "target", lambda: jit.Target(triple, "generic", ""))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    assert choice.available.__wrapped__()[0] == best
