"""The extension that carries out hardening's decisions in a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace

from surefoot.control import decision, synthesis
from surefoot.control.budget import StepBudget
from surefoot.control.decision import AskAgain, Facts, GiveUp, Rules
from surefoot.control.extractor import BufferExtractor
from surefoot.control.frustration import FrustrationTracker, Violation, ViolationType, help_request
from surefoot.control.intent import IntentClassifier
from surefoot.control.markup import defuse, sanitize
from surefoot.control.progress import Following, Progress
from surefoot.control.repair import hardened
from surefoot.core.context import Context
from surefoot.core.errors import ModelError, PolicyError, RunIncomplete, require
from surefoot.core.extension import Continue, Step, Stop
from surefoot.core.model import Model, Request, Response
from surefoot.core.options import require_count, require_flag
from surefoot.core.result import HelpRequest, Result, Status
from surefoot.core.store import Entry
from surefoot.core.tools import Tool

_SYNTHESIS_TRIES = 2
_MAX_RETRIES = 3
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
        self.asked: list[AskAgain] = []
        self.unanswered: AskAgain | None = None
        self.redos = 0
        self._tools: dict[str, Tool] = {}
        self._progress = Following(lambda: Progress(self._tools))

    def apply(self, entry: Entry) -> None:
        kind, data = entry.kind, entry.data
        if kind == "control.asked":
            self.unanswered = AskAgain(**data)
            self.asked.append(self.unanswered)
        elif kind == "reply":
            self.unanswered, self.redos = None, 0
        elif kind in ("turn", "result") or (kind == "message" and data.get("origin") is None):
            self.asked, self.unanswered = [], None
        elif kind == "intervention" and data["kind"] == "redo":
            self.redos += 1

    def progress(self, context: Context) -> Progress:
        self._tools.update(context.tools)
        return self._progress.of(context.turn)


class Control:
    """The hardening of a run. Pass one as `Agent(control=...)` to change its parts.

    `nudges=False` accepts announcements and shown calls as answers. `sanitize=False` leaves markup in text.
    `budget` and `tracker` are factories, as each run needs its own: `partial(StepBudget, simple_ratio=0.6)`.
    """

    def __init__(
        self,
        *,
        max_nudges: int = 2,
        classifier: IntentClassifier | None = None,
        extractor: BufferExtractor | None = None,
        budget: Callable[..., StepBudget] = StepBudget,
        tracker: Callable[..., FrustrationTracker] = FrustrationTracker,
        nudges: bool = True,
        sanitize: bool = True,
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
        self._sanitize = sanitize
        self._extractor = extractor or BufferExtractor(min_final_response_length=1)
        self._budget = budget
        self._tracker = tracker

    def wrap_model(self, context: Context, model: Model) -> Model:
        return hardened(model, tools=lambda: context.tools, sanitize=self._sanitize)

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
            return await proceed()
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
            asked=turn.asked,
            may_call=bool(context.tools),
            has_results=progress.has_results,
            steps_left=context.max_steps - context.steps,
        )
        verdict = decision.decide(step.response, facts, self._rules)
        if step.results:
            feedback = verdict.feedback if isinstance(verdict, AskAgain) else ""
            return self._after_calls(context, step.response, facts, progress, feedback)
        if verdict is None:
            return _unless_cut_off(context, step.response)
        return self._carry_out(context, step.response, verdict)

    def _after_calls(
        self, context: Context, reply: Response, facts: Facts, progress: Progress, feedback: str
    ) -> Continue | Stop | None:
        note = ""
        if progress.violations:
            tracker = self._tracker(history=progress.violations[:-1])
            was_warned = tracker.is_stuck
            request = tracker.record(progress.violations[-1]).help_request
            if request and was_warned and (progress.is_certain or progress.is_endless):
                return _ask_for_help(context, request)
            if request and not was_warned:
                problem = request.problem if progress.is_certain else f"{progress.violations[-1].message}."
                context.intervene("stuck", problem)
                note = (_WARNING if progress.is_certain else _REMARK).format(problem=problem)
        if not note and progress.suspicion:
            context.intervene("stuck", progress.suspicion)
            note = _REMARK.format(problem=progress.suspicion)
        if self._must_synthesize(context, progress):
            detail = "the steps for exploring are used up"
            return self._carry_out(
                context, reply, decision.synthesize("out_of_steps", detail, facts, self._rules)
            )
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

    def _carry_out(self, context: Context, reply: Response, verdict: AskAgain | GiveUp) -> Continue | Stop:
        if isinstance(verdict, GiveUp):
            return self._give_up(context, reply, verdict)
        context.record("control.asked", asdict(verdict))
        if verdict.tools == "off":
            context.intervene("synthesis", verdict.detail)
        elif verdict.fault not in ("broken_call", "runaway"):  # Repair has reported those.
            context.intervene("nudge", verdict.detail)
        return Continue(verdict.feedback)

    def _give_up(self, context: Context, reply: Response, verdict: GiveUp) -> Stop:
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
        said = reply.text.strip() or next((ask.answer for ask in asked if ask.answer), "")
        if said and not synthesis.findings(context.turn):
            rest = f"(This answer is partial: {verdict.detail}.)"
        else:
            rest = synthesis.fallback_text(self._extractor, context.turn)
        return Stop(f"{said}\n\n{rest}".strip(), status=Status.PARTIAL, error=error)


def _ask_for_help(context: Context, request: HelpRequest) -> Stop:
    context.intervene("help_request", request.problem)
    return Stop(sanitize(defuse(request.render())), status=Status.NEEDS_HELP, help=request)


def _unless_cut_off(context: Context, response: Response) -> Stop | None:
    if response.finish_reason not in _EARLY_ENDS:
        return None
    cause, remedy = _EARLY_ENDS[response.finish_reason]
    context.intervene("cut_off_answer", cause)
    text = f"{response.text}\n\n(This answer is partial: {cause}.)".strip()
    return Stop(text, status=Status.PARTIAL, error=RunIncomplete(f"The answer is partial: {cause}. {remedy}"))
