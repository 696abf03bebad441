"""The extension that wires every control component into a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from surefoot.control import synthesis
from surefoot.control.budget import StepBudget
from surefoot.control.extractor import BufferExtractor
from surefoot.control.frustration import FrustrationTracker, Violation, ViolationType
from surefoot.control.intent import IntentClassifier
from surefoot.control.judge import Objection, judge
from surefoot.control.markup import defuse, sanitize
from surefoot.control.progress import Progress, violation_of
from surefoot.control.repair import Repair
from surefoot.core.context import Context
from surefoot.core.errors import ModelError, PolicyError, RunIncomplete, require
from surefoot.core.extension import Continue, Step, Stop
from surefoot.core.model import Model, Request, Response
from surefoot.core.options import require_count
from surefoot.core.result import Result, Status

SYNTHESIS_TRIES = 2
MAX_REDOS = 2
_WARNING = (
    "You are not making progress. {problem} Do not repeat that: "
    "try another way, or give your final answer from what you know."
)
_EARLY_ENDS = {
    "length": ("the model reached its token limit", "Raise max_tokens, or ask it to go on."),
    "filtered": ("the provider's content filter stopped the reply", "Reword the request."),
}


class Control:
    """The hardening of a run. Pass one as `Agent(control=...)` to change its parts.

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
    ) -> None:
        require_count("max_nudges", max_nudges, least=0)
        require(
            not isinstance(classifier, type) and not isinstance(extractor, type),
            "classifier and extractor take an instance, such as IntentClassifier(), not a class.",
        )
        require(
            callable(budget) and callable(tracker),
            "budget and tracker take a factory, such as functools.partial(StepBudget, simple_ratio=0.6).",
        )
        budget(1), tracker(history=())  # Bad options fail here, not in a run.
        self._max_nudges = max_nudges
        self._classifier = classifier or IntentClassifier()
        self._extractor = extractor or BufferExtractor(min_final_response_length=1)
        self._budget = budget
        self._tracker = tracker

    def wrap_model(self, context: Context, model: Model) -> Model:
        return Repair(model)

    def prepare(self, context: Context, request: Request) -> Request:
        progress = context.view(Progress)
        if progress.synthesis_tries > 1:
            return replace(
                synthesis.without_tools(request), messages=synthesis.restated(request.messages), tools=()
            )
        if progress.synthesis_tries:
            return synthesis.without_tools(request)
        if progress.is_constrained and request.tools and context.model.profile.constrained_decoding:
            return replace(request, settings=replace(request.settings, tool_choice="required"))
        return request

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        try:
            return await proceed()
        except (ModelError, PolicyError) as error:
            if not synthesis.findings(context.turn):
                raise
            # The log gets no ending, so resuming the session tries the model again.
            context.intervene("partial_answer", str(error))
            text = synthesis.fallback_text(self._extractor, context.turn)
            return context.result(Status.PARTIAL, text, error=error)

    def after_step(self, context: Context, step: Step) -> Continue | Stop | None:
        progress = context.view(Progress)
        if step.response is None:
            if step.error and step.error.interrupted and progress.redos < MAX_REDOS:
                context.intervene("redo", str(step.error))
                return Continue()
            return None
        objection = judge(step.response, classifier=self._classifier if context.tools else None)
        if step.results:
            return self._after_calls(context, step, objection)
        if objection is None or step.response.finish_reason == "filtered":
            return self._after_answer(context, step.response)
        if progress.synthesis_tries:
            return self._synthesize(context, objection.detail)
        if objection.kind == "broken_call":
            violation = {
                "type": str(ViolationType.MALFORMED_TOOL),
                "message": objection.detail,
                "context": {},
            }
            return self._after_violation(context, violation, objection.feedback)
        if progress.nudges >= self._max_nudges or self._must_synthesize(context, is_progress=False):
            return self._synthesize(context, objection.detail)
        context.intervene("nudge", objection.detail)
        return Continue(objection.feedback)

    def _after_answer(self, context: Context, response: Response) -> Stop | None:
        if response.finish_reason not in _EARLY_ENDS:
            return None
        cause, remedy = _EARLY_ENDS[response.finish_reason]
        context.intervene("cut_off_answer", cause)
        text = f"{response.text}\n\n(This answer is partial: {cause}.)".strip()
        return Stop(
            text, status=Status.PARTIAL, error=RunIncomplete(f"The answer is partial: {cause}. {remedy}")
        )

    def _after_calls(
        self, context: Context, step: Step, objection: Objection | None
    ) -> Continue | Stop | None:
        assert step.response
        calls, feedback = step.response.calls, objection.feedback if objection else ""
        if not (new := context.view(Progress).news(calls, step.results)):
            return self._after_violation(context, violation_of(calls, step.results), feedback)
        context.record("control.progress", {"seen": new})
        return self._go_on(context, feedback, is_progress=True)

    def _after_violation(
        self, context: Context, violation: Mapping[str, Any], feedback: str
    ) -> Continue | Stop | None:
        progress = context.view(Progress)
        verdict = self._tracker(history=progress.violations).record(Violation(**violation))
        context.record("control.violation", violation)
        if (request := verdict.help_request) is not None:
            if progress.was_warned:
                context.intervene("help_request", request.problem)
                return Stop(sanitize(defuse(request.render())), status=Status.NEEDS_HELP, help=request)
            context.intervene("stuck", request.problem)
            feedback = f"{feedback} {_WARNING.format(problem=request.problem)}".strip()
        return self._go_on(context, feedback, is_progress=False)

    def _go_on(self, context: Context, feedback: str, *, is_progress: bool) -> Continue | Stop | None:
        if self._must_synthesize(context, is_progress=is_progress):
            return self._synthesize(context, "the steps for exploring are used up")
        return Continue(feedback) if feedback else None

    def _must_synthesize(self, context: Context, *, is_progress: bool) -> bool:
        if is_progress:
            return context.max_steps - context.steps <= SYNTHESIS_TRIES and not self._can_explore(context)
        return not self._can_explore(context)

    def _can_explore(self, context: Context) -> bool:
        budget = self._budget(context.max_steps)
        budget.detect_complexity(context.prompt.text)
        budget.increment(context.steps)
        return budget.can_explore and budget.remaining_steps > 1

    def _synthesize(self, context: Context, reason: str) -> Continue | Stop:
        if context.steps < context.max_steps and context.view(Progress).synthesis_tries < SYNTHESIS_TRIES:
            context.intervene("synthesis", reason)
            return Continue(synthesis.ASK_FOR_ANSWER)
        context.intervene("partial_answer", reason)
        error = RunIncomplete(
            f"The model gave no answer in {context.steps} steps: {reason}. "
            "Send another prompt to go on, raise max_steps, or try another model."
        )
        return Stop(
            synthesis.fallback_text(self._extractor, context.turn), status=Status.PARTIAL, error=error
        )
