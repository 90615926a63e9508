"""The speed of the ARM kernels' inner loops, as llvm-mca models it. Nothing runs on ARM.

    python benchmarks/arm.py [--llvm-mca llvm-mca-22] [--cpu neoverse-n1]... [--show]

It needs llvm-mca 19 or later, since older ones model some of these cores as a Cortex-A57.
"""

import argparse
import re
import subprocess
from unittest import mock

from llvmlite import binding as llvm
from llvmlite import ir

from bregdask._kernels import jit
from bregdask._kernels.screens import choice
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.tile import tile_of

LINUX = "aarch64-unknown-linux-gnu"
CPUS = ["neoverse-n1", "neoverse-v1", "neoverse-n2", "neoverse-v2"]
# Each tile's arithmetic: the instructions that one step needs for one register of totals.
WORK = {
    "neon-i8mm": ["smmla"],
    "neon-dotprod": ["sdot"],
    "neon-float32": ["fmla"],
    "neon-sad": ["uabd", "udot"],
    "neon-gaps": ["fabd", "fsub"],
    "cells": ["fmla"],
    "cell-gaps": ["fabd", "fsub"],
}
_TURNS = 1000


def assembly(backend: Backend, target: jit.Target) -> str:
    """Of `tile_survivors`, as a function of its own."""
    number, module = ir.IntType(64), ir.Module()
    edge = ir.ArrayType(number, 4)
    signature = ir.FunctionType(ir.IntType(1), [edge, edge, number, number])
    function = ir.Function(module, signature, "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    with mock.patch.object(jit, "target", return_value=target):
        builder.ret(tile_of(builder, backend, *function.args[:2]).survivors(*function.args[2:]))

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(*target[1:], opt=3)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    code = llvm.parse_assembly(str(module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    return machine.emit_assembly(code)


def inner_loop(text: str) -> list[str]:
    """The instructions of the longest block that branches back to its own label."""
    loops = re.findall(r"^(\.?LBB\w+):.*\n((?:\t.*\n)*?\t.*\s\1\n)", text, re.MULTILINE)
    return [line.strip() for line in max((body for _, body in loops), key=len).splitlines()]


def opcode(instruction: str) -> str:
    return re.split(r"[.\s]", instruction)[0]


def modelled_cycles(program: str, cpu: str, instructions: list[str]) -> float | None:
    """For one turn of a loop. None if the core lacks one of its instructions."""
    command = [program, f"-mtriple={LINUX}", f"-mcpu={cpu}", f"-iterations={_TURNS}"]
    done = subprocess.run(command, input="\n".join(instructions), capture_output=True, text=True)
    if "instruction requires" in done.stderr:
        return None
    if done.returncode or done.stderr:
        raise SystemExit(done.stderr)
    return int(re.findall(r"Total Cycles:\s+(\d+)", done.stdout)[0]) / _TURNS


def share_of_peak(program: str, name: str, cpu: str) -> str:
    """The peak is the same arithmetic with no loads, and no result waiting for another."""
    loop = inner_loop(assembly(choice.TILES[name], jit.Target(LINUX, cpu, "")))
    cycles = modelled_cycles(program, cpu, loop)
    if cycles is None:
        return ""
    arithmetic = [line for line in loop if opcode(line) in WORK[name]]
    independent = [
        re.sub(r"v\d+", f"v{n % 24}", re.sub(r"v\d+", "v31", line), count=1)
        for n, line in enumerate(arithmetic)
    ]
    peak = modelled_cycles(program, cpu, independent)
    per_register = 4 * choice.TILES[name].height * (4 if choice.TILES[name].levels else 1)
    features = per_register * len(arithmetic) / len(WORK[name])
    return f"{features / cycles:.1f} ({peak / cycles:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--llvm-mca", default="llvm-mca", help="the program")
    parser.add_argument("--cpu", action="append", help="a core, by LLVM's name")
    parser.add_argument("--show", action="store_true", help="print the loops too")
    arguments = parser.parse_args()
    program, cpus = arguments.llvm_mca, arguments.cpu or CPUS
    version = re.findall(
        r"version (\d+)", subprocess.check_output([program, "--version"], text=True)
    )
    if int(version[0]) < 19:
        parser.error(f"{program} is version {version[0]}; name 19 or later with --llvm-mca")

    print(f"Features compared in a cycle, and the share of the peak, by llvm-mca {version[0]}")
    print(f"{'':14}", *(f"{cpu:>14}" for cpu in cpus))
    for name in WORK:
        print(f"{name:14}", *(f"{share_of_peak(program, name, cpu):>14}" for cpu in cpus))
        if arguments.show:
            text = assembly(choice.TILES[name], jit.Target(LINUX, cpus[0], ""))
            print(*inner_loop(text), sep="\n")


if __name__ == "__main__":
    main()
