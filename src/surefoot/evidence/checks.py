"""The checks together, with their switches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

from surefoot.core.messages import ToolCall
from surefoot.core.options import require_flag
from surefoot.core.result import Evidence
from surefoot.evidence.arguments import Invented, check_arguments
from surefoot.evidence.claims import check_claims
from surefoot.evidence.ledger import Finding, Ledger, Offer
from surefoot.evidence.values import check_values

_LONGEST_CHECKED = 20_000  # Characters of an answer.


@dataclass(frozen=True, slots=True)
class Checks:
    check_claims: bool
    check_values: bool
    check_arguments: bool

    def __post_init__(self) -> None:
        for switch in fields(self):
            require_flag(switch.name, getattr(self, switch.name))

    def of_answer(
        self, text: str, ledger: Ledger, offer: Offer, must_call: Sequence[str] = ()
    ) -> list[Finding]:
        findings = [_required(name, ledger, text) for name in must_call]
        if offer.specs and self.check_claims:
            findings += check_claims(text[:_LONGEST_CHECKED], ledger, offer)
        if offer.specs and self.check_values:
            findings += check_values(text[:_LONGEST_CHECKED], ledger, offer)
        return findings

    def of_call(self, call: ToolCall, ledger: Ledger, offer: Offer) -> list[Invented]:
        return check_arguments(call, ledger, offer) if self.check_arguments else []


def unbacked(findings: Sequence[Finding]) -> str:
    """What is unsupported, for people."""
    faults = [finding.evidence for finding in findings if finding.problem]
    return "; ".join(
        f"{item.text} has not succeeded" if item.kind == "call" else f'nothing backs "{item.text}"'
        for item in faults[:5]
    )


def _required(name: str, ledger: Ledger, text: str) -> Finding:
    tried = [outcome for outcome in ledger.turn if outcome.call.name == name]
    if worked := [outcome.call for outcome in tried if outcome.result.error is None]:
        return Finding(Evidence(kind="call", text=name, source="result", call=worked[-1]))
    # A model that asks the user for something would have to make it up, if it were forced to call.
    needs_call = not (tried or text.rstrip().endswith("?"))
    problem = f"{name} has to succeed before you answer, and has not"
    return Finding(Evidence(kind="call", text=name), problem, needs_call=needs_call)
