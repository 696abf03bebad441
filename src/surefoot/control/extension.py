"""The extension that carries out hardening's decisions in a run."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

from surefoot.control import decision, synthesis
from surefoot.control.budget import StepBudget
from surefoot.control.decision import Accept, AskAgain, Facts, GiveUp, Rules
from surefoot.control.extractor import BufferExtractor
from surefoot.control.frustration import FrustrationTracker, Violation, ViolationType, help_request
from surefoot.control.intent import IntentClassifier
from surefoot.control.markup import defuse, sanitize
from surefoot.control.progress import Following, Progress
from surefoot.control.repair import hardened
from surefoot.core import records
from surefoot.core.batch import UNFINISHED
from surefoot.core.context import Context, recorded, state_of
from surefoot.core.errors import ModelError, PolicyError, RunIncomplete, UnsupportedAnswer, require
from surefoot.core.extension import Caveat, Continue, Deny, Step, Stop, Unfounded
from surefoot.core.messages import ToolCall
from surefoot.core.model import Model, ModelEvent, Profile, Request, Response, load
from surefoot.core.options import require_count, require_flag
from surefoot.core.result import HelpRequest, Result, Status
from surefoot.core.store import Entry
from surefoot.core.tools import Tool
from surefoot.evidence.arguments import feedback_on, insists
from surefoot.evidence.checks import Checks, unbacked
from surefoot.evidence.ledger import Finding, Ledger, Offer

_SYNTHESIS_TRIES = 2
_MAX_RETRIES = 3
_MAX_NUDGES = 2
_WARNING = (
    "You are not making progress. {problem} Do not repeat that: "
    "try another way, or give your final answer from what you know."
)
_REMARK = "{problem} If the task needs that, go on. If not, try another way, or give your final answer."
_EARLY_ENDS = {
    "length": ("the model reached its token limit", "Raise max_tokens, or ask it to go on."),
    "filtered": ("the provider's content filter stopped the reply", "Reword the request."),
}


class _Turn:
    """What hardening has done in this turn. It is read from the log, so a resumed run goes on from there."""

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._progress = Following(lambda: Progress(self._tools))
        self._ledger = Following(Ledger)
        self._begin()

    def _begin(self) -> None:
        self.asked: list[AskAgain] = []
        self.unanswered: AskAgain | None = None
        self.redos = self.corrections = 0
        self.is_escalated = False
        self.evidence: Sequence[Mapping[str, Any]] = ()
        self.put_to_caller: set[str] = set()
        self.unfinished: list[str] = []  # Sub-agents whose work no later step has made up for.
        self._is_making_up = False

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind == "result" and data.get("error") == UNFINISHED:
            self.unfinished.append(data["name"])
            self._is_making_up = False
        elif entry.kind == "result" and self._is_making_up and data.get("error") is None:
            self.unfinished = []
        match entry.kind:
            case "turn":
                self._begin()
            case "reply":
                self.unanswered, self.redos, self.evidence = None, 0, ()
                self._is_making_up = True
            case "result" | "message" if data.get("origin") is None:
                self.asked, self.unanswered = [], None
            case "approval":
                self.put_to_caller.add(data["blocks"])
            case "control.asked":
                self.unanswered = AskAgain(**data)
                self.asked.append(self.unanswered)
                self.corrections += self.unanswered.fault == "unsupported"
            case "control.evidence":
                self.evidence = data["items"]
            case "intervention" if data["kind"] == "redo":
                self.redos += 1
            case "intervention" if data["kind"] == "escalation":
                self.asked, self.corrections, self.is_escalated = [], 0, True

    def progress(self, context: Context) -> Progress:
        self._tools.update(context.tools)
        return self._progress.of(context.turn)

    def ledger(self, context: Context) -> Ledger:
        return self._ledger.of(context.messages)


class _Escalating:
    """The first model, or the stronger one once the log says that it has taken over."""

    def __init__(self, context: Context, first: Model, stronger: Model) -> None:
        self._context, self._first, self._stronger = context, first, stronger

    @property
    def _model(self) -> Model:
        return self._stronger if self._context.view(_Turn).is_escalated else self._first

    @property
    def profile(self) -> Profile:
        return self._model.profile

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self._model.stream(request)

    async def load(self) -> None:
        await load(self._model)


class Control:
    """The hardening of a run. Pass one as `Agent(control=...)` to change its parts.

    `nudges=False` accepts announcements and shown calls as answers. `sanitize=False` leaves markup in text.
    Each `check_` option switches one of the checks against the conversation.
    `budget` and `tracker` are factories, as each run needs its own: `partial(StepBudget, simple_ratio=0.6)`.
    """

    def __init__(
        self,
        *,
        max_nudges: int = _MAX_NUDGES,
        classifier: IntentClassifier | None = None,
        extractor: BufferExtractor | None = None,
        budget: Callable[..., StepBudget] = StepBudget,
        tracker: Callable[..., FrustrationTracker] = FrustrationTracker,
        nudges: bool = True,
        sanitize: bool = True,
        check_claims: bool = True,
        check_values: bool = True,
        check_arguments: bool = True,
    ) -> None:
        require_count("max_nudges", max_nudges, least=0)
        require_flag("nudges", nudges)
        require_flag("sanitize", sanitize)
        require(
            not isinstance(classifier, type) and not isinstance(extractor, type),
            "classifier and extractor take an instance, such as IntentClassifier(), not a class.",
        )
        require(
            callable(budget) and callable(tracker),
            "budget and tracker take a factory, such as functools.partial(StepBudget, simple_ratio=0.6).",
        )
        budget(1), tracker(history=())  # Bad options fail here, not in a run.
        self._rules = Rules(
            classifier=(classifier or IntentClassifier()) if nudges else None,
            max_nudges=max_nudges,
            max_retries=_MAX_RETRIES,
            synthesis_tries=_SYNTHESIS_TRIES,
        )
        flags = {
            "nudges": nudges,
            "sanitize": sanitize,
            "check_claims": check_claims,
            "check_values": check_values,
            "check_arguments": check_arguments,
        }
        self._switches: dict[str, Any] = {name: False for name, is_on in flags.items() if not is_on}
        if max_nudges != _MAX_NUDGES:
            self._switches["max_nudges"] = max_nudges
        self._sanitize = sanitize
        self._extractor = extractor or BufferExtractor(min_final_response_length=1)
        self._budget = budget
        self._tracker = tracker
        self._checks = Checks(check_claims, check_values, check_arguments)
        self._must_call: Sequence[str] = ()
        self._stronger: Model | None = None

    def wrap_model(self, context: Context, model: Model) -> Model:
        if self._stronger:
            model = _Escalating(context, model, recorded(context, self._stronger))
        if held := state_of(context).held:
            held.may_reject = partial(
                decision.may_reject, check=partial(self._check, context), rules=self._rules
            )
        return hardened(
            model,
            tools=lambda: context.tools,
            sanitize=self._sanitize,
            hold=bool(held),
            check_arguments=self._checks.check_arguments,
        )

    def gate(self, context: Context, call: ToolCall) -> Deny | Caveat | None:
        turn = context.view(_Turn)
        if context.tools[call.name].read_only or call.id in turn.put_to_caller:
            return None
        if turn.is_escalated and (result := turn.progress(context).earlier_result(call)):
            context.intervene("repeated_call", f"{call.name} had already run")
            return Unfounded(f"This call has already run, so it did not run again. It gave: {result.content}")
        ledger = turn.ledger(context)
        if not (unfounded := self._checks.of_call(call, ledger, _offer(context))):
            return None
        refused = [outcome.call for outcome in ledger.turn if outcome.result.error == "Unfounded"]
        is_for_approver = context.tools[call.name].approval is True and all(i.is_slight for i in unfounded)
        if is_for_approver or insists(unfounded, refused):
            return Caveat("; ".join(map(str, unfounded)) + ".")
        context.intervene("unfounded_argument", "; ".join(map(str, unfounded)))
        return Unfounded(feedback_on(unfounded))

    def prepare(self, context: Context, request: Request) -> Request:
        turn = context.view(_Turn)
        if tries := sum(ask.tools == "off" for ask in turn.asked):
            # The tools stay listed at first, which keeps the provider's prompt cache.
            request = replace(request, settings=replace(request.settings, tool_choice="none"))
            if tries > 1:
                request = replace(request, messages=synthesis.restated(request.messages), tools=())
        elif request.tools and context.model.profile.constrained_decoding and self._needs_call(context):
            request = replace(request, settings=replace(request.settings, tool_choice="required"))
        return request

    def _needs_call(self, context: Context) -> bool:
        """Whether the last reply meant to make a call, and has not been told to try something else."""
        turn = context.view(_Turn)
        if turn.unanswered:
            return turn.unanswered.tools == "required"
        violations = turn.progress(context).violations
        is_malformed = bool(violations) and violations[-1].type is ViolationType.MALFORMED_TOOL
        return is_malformed and not turn.asked and not self._tracker(history=violations).is_stuck

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        try:
            result = await proceed()
            return result and with_evidence(context, result)
        except (ModelError, PolicyError) as error:
            if (ask := context.view(_Turn).unanswered) and ask.answer:
                return context.result(Status.ANSWERED, ask.answer)
            if not synthesis.findings(context.turn):
                raise
            # The log gets no ending, so resuming the session tries the model again.
            context.intervene("partial_answer", str(error))
            text = synthesis.fallback_text(self._extractor, context.turn)
            return context.result(Status.PARTIAL, text, error=error)

    def after_step(self, context: Context, step: Step) -> Continue | Stop | None:
        turn = context.view(_Turn)
        if step.response is None:
            if step.error and decision.may_redo(step.error, turn.redos):
                context.intervene("redo", str(step.error))
                return Continue()
            return None
        progress = turn.progress(context)
        facts = Facts(
            prompt=context.prompt.text,
            check=cache(partial(self._check, context)),
            corrections=turn.corrections,
            asked=turn.asked,
            may_call=bool(context.tools),
            has_results=progress.has_results,
            steps_left=context.max_steps - context.steps,
        )
        verdict = decision.decide(step.response, facts, self._rules)
        if step.results:
            feedback = verdict.feedback if isinstance(verdict, AskAgain) else ""
            return self._after_calls(context, step.response, facts, progress, feedback)
        if not isinstance(verdict, Accept):
            return self._carry_out(context, step.response, verdict, facts)
        if verdict.earlier:
            return Stop(verdict.earlier)
        _record_evidence(context, facts.check(step.response.text))
        return _unless_cut_off(context, step.response) or _unless_unfinished(context, step.response)

    def _check(self, context: Context, text: str) -> list[Finding]:
        return self._checks.of_answer(
            text, context.view(_Turn).ledger(context), _offer(context), self._must_call
        )

    def _after_calls(
        self, context: Context, reply: Response, facts: Facts, progress: Progress, feedback: str
    ) -> Continue | Stop | None:
        note = ""
        if progress.violations:
            tracker = self._tracker(history=progress.violations[:-1])
            was_warned = tracker.is_stuck
            request = tracker.record(progress.violations[-1]).help_request
            _record_violation(context, progress.violations[-1])
            if request and was_warned and (progress.is_certain or progress.is_endless):
                return self._escalate(context, request.problem) or _ask_for_help(context, request)
            if request and not was_warned:
                problem = request.problem if progress.is_certain else f"{progress.violations[-1].message}."
                context.intervene("stuck", problem)
                note = (_WARNING if progress.is_certain else _REMARK).format(problem=problem)
        if not note and progress.suspicion:
            context.intervene("stuck", progress.suspicion)
            note = _REMARK.format(problem=progress.suspicion)
        if self._must_synthesize(context, progress):
            detail = "the steps for exploring are used up"
            verdict = decision.synthesize("out_of_steps", detail, facts, self._rules)
            return self._carry_out(context, reply, verdict, facts)
        message = f"{feedback} {note}".strip()
        return Continue(message) if message else None

    def _must_synthesize(self, context: Context, progress: Progress) -> bool:
        """A run goes on until two steps remain, unless it is surely getting nowhere."""
        is_idle = progress.is_endless or (progress.is_certain and len(progress.violations) > 1)
        if not is_idle and context.max_steps - context.steps > _SYNTHESIS_TRIES:
            return False
        budget = self._budget(context.max_steps)
        budget.detect_complexity(context.prompt.text)
        budget.increment(context.steps)
        return not (budget.can_explore and budget.remaining_steps > 1)

    def _carry_out(
        self, context: Context, reply: Response, verdict: AskAgain | GiveUp, facts: Facts
    ) -> Continue | Stop:
        if verdict.fault == "unsupported":
            _record_violation(context, Violation(ViolationType.INVALID_CITATION, verdict.detail))
            context.intervene("unsupported_answer", verdict.detail)
        if isinstance(verdict, GiveUp):
            return self._escalate(context, verdict.detail) or self._give_up(context, reply, verdict, facts)
        context.record("control.asked", asdict(verdict))
        if verdict.tools == "off":
            context.intervene("synthesis", verdict.detail)
        elif verdict.fault not in ("broken_call", "runaway", "unsupported"):  # Those have been reported.
            context.intervene("nudge", verdict.detail)
        return Continue(verdict.feedback)

    def _escalate(self, context: Context, reason: str) -> Continue | None:
        if self._stronger is None or context.view(_Turn).is_escalated or context.steps >= context.max_steps:
            return None
        context.intervene("escalation", f"{self._stronger.profile.name} takes over: {reason}")
        return Continue(decision.TAKEOVER)

    def _give_up(self, context: Context, reply: Response, verdict: GiveUp, facts: Facts) -> Stop:
        if verdict.fault == "unsupported":
            return _as_unsupported(context, reply.text, facts.check(reply.text))
        asked = context.view(_Turn).asked
        if verdict.fault == "broken_call" and len(asked) >= _MAX_RETRIES:
            details = [*(ask.detail for ask in asked), verdict.detail]
            attempts = [Violation(ViolationType.MALFORMED_TOOL, detail) for detail in details]
            return _ask_for_help(context, help_request("same_type", attempts))
        context.intervene("partial_answer", verdict.detail)
        error = RunIncomplete(
            f"The model gave no answer in {context.steps} steps: {verdict.detail}. "
            "Send another prompt to go on, raise max_steps, or try another model."
        )
        said = reply.text.strip()
        if said and not synthesis.findings(context.turn):
            text = decision.as_partial(said, verdict.detail)
        else:
            text = f"{said}\n\n{synthesis.fallback_text(self._extractor, context.turn)}".strip()
        return Stop(text, status=Status.PARTIAL, error=error)


def for_agent(control: Control, *, must_call: Sequence[str], escalate_to: Model | None) -> Control:
    """One `Control` may serve several agents, so each gets a copy with its own options."""
    if not (must_call or escalate_to):
        return control
    own = copy.copy(control)
    own._must_call, own._stronger = must_call, escalate_to
    return own


def with_evidence(context: Context, result: Result) -> Result:
    evidence = context.view(_Turn).evidence
    return replace(result, evidence=list(map(records.load_evidence, evidence))) if evidence else result


def switches_of(control: Control) -> dict[str, Any]:
    """The plain options that differ from their defaults."""
    return control._switches


def _offer(context: Context) -> Offer:
    tools = context.tools
    read_only = frozenset(name for name, tool in tools.items() if tool.read_only)
    return Offer({name: tool.spec for name, tool in tools.items()}, context.instructions, read_only)


def _record_violation(context: Context, violation: Violation) -> None:
    data = {"type": str(violation.type), "message": violation.message, "context": violation.context}
    context.record("control.violation", data)


def _record_evidence(context: Context, findings: Sequence[Finding]) -> None:
    if findings:
        context.record("control.evidence", {"items": [records.dump_evidence(f.evidence) for f in findings]})


def _as_unsupported(context: Context, text: str, findings: Sequence[Finding]) -> Stop:
    _record_evidence(context, findings)
    error = UnsupportedAnswer(
        f"In this answer, {unbacked(findings)}. Check that before you rely on it, or try a stronger model.",
        unsupported=[finding.evidence.text for finding in findings if finding.problem],
    )
    return Stop(decision.as_partial(text, unbacked(findings)), status=Status.PARTIAL, error=error)


def _ask_for_help(context: Context, request: HelpRequest) -> Stop:
    context.intervene("help_request", request.problem)
    return Stop(sanitize(defuse(request.render())), status=Status.NEEDS_HELP, help=request)


def _unless_unfinished(context: Context, response: Response) -> Stop | None:
    """An answer that rests on a sub-agent's partial one is partial too."""
    if not (names := context.view(_Turn).unfinished):
        return None
    cause = f"{' and '.join(names)} did not finish"
    context.intervene("partial_answer", cause)
    return _partial(response.text, cause, "See that sub-agent's conversation for why.")


def _unless_cut_off(context: Context, response: Response) -> Stop | None:
    if response.finish_reason not in _EARLY_ENDS:
        return None
    cause, remedy = _EARLY_ENDS[response.finish_reason]
    context.intervene("cut_off_answer", cause)
    return _partial(response.text, cause, remedy)


def _partial(text: str, cause: str, remedy: str) -> Stop:
    error = RunIncomplete(f"The answer is partial: {cause}. {remedy}")
    return Stop(decision.as_partial(text, cause), status=Status.PARTIAL, error=error)
