"""The tensors of a failed trial, for `--save` and `--debug`."""

import pdb
import sys
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kernelgate.correctness.bounds import Expected
from kernelgate.problem.definition import TrialData
from kernelgate.problem.model_runner import CallResult
from kernelgate.record import Verdict
from kernelgate.worker.protocol import Conditions


@dataclass(frozen=True)
class Snapshot:
    """`result` and `expected` hold the outputs and then the gradients."""

    draw: TrialData  # its inputs are laid out as the candidate got them
    conditions: Conditions
    result: dict[str, Tensor]  # empty if the call did not return
    reference: CallResult
    expected: list[Expected]
    changed_by_reference: set[str]  # inputs and state
    gradients: list[str]  # the tensors that required one
    output_gradients: list[Tensor]
    in_one_call: bool  # false if the failure needs other calls before or beside this one
    has_alternatives: bool = False  # some differences from the truth were accepted
    own_weights: bool = False  # the candidate has weights that were not copied from the reference
    copies_state: bool = True  # the reference's state was copied into the candidate

    @property
    def truth(self) -> dict[str, Tensor]:
        return {one.name: one.truth for one in self.expected}

    @property
    def outputs(self) -> list[Expected]:
        return self.expected[: len(self.reference.outputs)]


def inspect_in_pdb(snapshot: Snapshot, verdict: Verdict) -> None:
    print(*(finding.message for finding in verdict.findings), sep="\n", file=sys.stderr)
    print("pdb has `inputs`, `result` and `truth`, each a dict by name.", file=sys.stderr)
    try:
        _failed_trial(snapshot.draw.inputs, snapshot.result, snapshot.truth)
    except AssertionError as error:
        pdb.post_mortem(error.__traceback__)


def _failed_trial(inputs: dict[str, Any], result: dict[str, Any], truth: dict[str, Any]) -> None:
    raise AssertionError("look at `inputs`, `result` and `truth`")
