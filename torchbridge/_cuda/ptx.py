"""Reads from a module's PTX what each kernel needs of its launch, with all that it can call."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NOISE = re.compile(r'^\s*\.(?:loc|file)\s.*|"[^"\n]*"|//.*|/\*[\s\S]*?\*/', re.MULTILINE)
_FUNCTION = re.compile(r"\.(?:entry|func)\b(?:\s*\([^)]*\))?\s*([\w$]+)([^{]*)(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\.(const|global|shared)\b[^=]*?([\w$]+)(\[\d*\])?\s*([=;])")
_NAME = re.compile(r"(?<![\w$.%:])%?[A-Za-z_$][\w$]*(?![\w$.])")
_INSTRUCTION = re.compile(r"([a-z]\w*)[\w.:]*\s+(.*)", re.DOTALL)
_BEFORE_AN_OPCODE = re.compile(r"(?:[\s{}]|[\w$]+:(?!:)|@!?[%\w]+)*")
_MOVES_AN_ADDRESS = ("mov", "add", "sub", "mad", "cvt", "cvta", "selp", "and")
# A copy names .shared::cluster even for the block's own memory, so that shows nothing.
_OF_A_CLUSTER = re.compile(r"%n?cluster|\b(?:barrier\.cluster|mapa|getctarank)\.|\.multicast::")


class Needs(NamedTuple):
    shared_memory: bool  # Dynamic.
    cluster: bool  # By the launch.
    fixed_cluster: list[int]  # From __cluster_dims__.
    most_in_cluster: int  # From __launch_bounds__, or 0.
    fixed_block: list[int]  # From __block_size__.
    cooperative: bool
    waits: bool  # For the kernel before it, as after a programmatic launch it must.
    # The parameters that it may copy to local memory, where a descriptor cannot be used.
    copied: list[int]


def _statements(ptx: str) -> Iterator[str]:
    """At the top level. Inline assembly may put a brace anywhere, so they are counted."""
    start = depth = 0
    for mark in re.finditer(r"[{};]", ptx):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            yield ptx[start : mark.end()]
            start = mark.end()


def _directive(heading: str, name: str) -> list[int]:
    found = re.search(rf"\.{name}\s+([\d, ]+)", heading)
    return [int(one) for one in found[1].split(",")] if found else []


def _is_only_read(variable: str, code: str) -> bool:
    """Whether its address, and each register that is computed from that, goes only to loads."""
    instructions = []
    for text in code.split(";"):
        if found := _INSTRUCTION.fullmatch(_BEFORE_AN_OPCODE.sub("", text, count=1)):
            instructions.append((found[1], _NAME.findall(found[2])))
    addresses, count = {variable}, 0
    while count != len(addresses):
        count = len(addresses)
        for opcode, names in instructions:
            if addresses.isdisjoint(names) or opcode in ("ld", "ldu", "setp"):
                continue
            if opcode not in _MOVES_AN_ADDRESS:
                return False
            addresses.add(names[0])
    return True


def _copied_parameters(kernel: str, code: str) -> list[int]:
    """Those that are loaded, and whose address is not taken. Code may copy one to edit it."""
    if not re.search(r"\.bulk[\w.]*\.tensor", code) or "tensormap." in code:
        return []
    name = rf"{re.escape(kernel)}_param_(\d+)"
    loaded, addressed = re.findall(rf"\[{name}", code), re.findall(rf"\s{name};", code)
    return sorted(map(int, set(loaded) - set(addressed))) if "cvta.local" in code else []


class Module:
    def __init__(self, ptx: str) -> None:
        self.headings: dict[str, str] = {}  # Of the functions that have code.
        self._texts: dict[str, str] = {}
        self._dynamic: set[str] = set()
        self._blank: dict[str, str] = {}  # The state space of each variable with no initialiser.
        for statement in _statements(_NOISE.sub("", ptx)):
            if function := _FUNCTION.search(statement):
                if function[3]:
                    self.headings[function[1]], self._texts[function[1]] = function[2], function[3]
            elif variable := _VARIABLE.search(statement):
                space, name, size, ending = variable.groups()
                self._texts[name] = statement[variable.end() :]
                if space == "shared" and size == "[]":
                    self._dynamic.add(name)
                if space != "shared" and ending == ";":
                    self._blank[name] = space

    def _used_by(self, name: str) -> set[str]:
        text = self._texts[name]
        registers = _NAME.findall(" ".join(re.findall(r"\.reg\b[^;]*", text)))
        return set(_NAME.findall(text)).difference(registers) & self._texts.keys()

    def _reached_from(self, kernels: list[str]) -> set[str]:
        reached, pending = set(kernels), list(kernels)
        while pending:
            new = self._used_by(pending.pop()) - reached
            reached |= new
            pending += new
        return reached

    def needs_of(self, kernel: str) -> Needs:
        reached, heading = self._reached_from([kernel]), self.headings[kernel]
        code = "".join(self._texts[name] for name in reached)
        fixed = _directive(heading, "reqnctapercluster")
        uses_cluster = ".explicitcluster" in heading or bool(_OF_A_CLUSTER.search(code))
        return Needs(
            shared_memory=not self._dynamic.isdisjoint(reached),
            cluster=uses_cluster and not fixed,
            # With that directive the grid counts clusters, and the driver does the rest.
            fixed_cluster=[] if ".blocksareclusters" in heading else fixed,
            most_in_cluster=max(_directive(heading, "maxclusterrank"), default=0),
            fixed_block=_directive(heading, "reqntid"),
            cooperative="%envreg" in code,  # Such a launch passes the grid's barrier there.
            waits="griddepcontrol.wait" in code,
            copied=_copied_parameters(kernel, code),
        )

    def unset_variables(self, kernels: list[str]) -> list[str]:
        """Those that these kernels read, and that neither an initialiser nor they could set."""
        reached = self._reached_from(kernels)
        unset = []
        for name in sorted(reached & self._blank.keys()):
            users = [one for one in reached if name in self._used_by(one)]
            is_read = (
                one in self.headings and _is_only_read(name, self._texts[one]) for one in users
            )
            if self._blank[name] == "const" or all(is_read):
                unset.append(name)
        return unset
