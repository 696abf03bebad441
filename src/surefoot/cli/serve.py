"""`surefoot serve`: the gateway."""

from __future__ import annotations

import logging
from typing import Annotated, Any, Literal, get_type_hints

import typer

from surefoot.cli.credentials import choose_model, other_model, provider_of
from surefoot.cli.options import BaseURL, EscalateTo, ModelName, ProfileFile
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.model import PRICE_EXAMPLE, Model, Profile
from surefoot.models.http_model import load_profile
from surefoot.policies import (
    CostBudget,
    Fallback,
    Policy,
    RateLimit,
    Retry,
    Timeout,
    TokenBudget,
    TokenBudgetPolicy,
)
from surefoot.policies.budget import PRICE_OPTION

_RETRY, _TIMEOUT = Retry(), Timeout()


def _in(panel: str, help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **options)


Host = Annotated[str, _in("Access", "The address to listen on. Any but loopback needs a key.")]
Port = Annotated[int, _in("Access", "0 takes a free one.", min=0, max=65535)]
Key = Annotated[str | None, _in("Access", "The key that clients must send.", envvar="SUREFOOT_GATEWAY_KEY")]
Hosts = Annotated[list[str] | None, _in("Access", "A name that clients reach the gateway by. Repeatable.")]
Origins = Annotated[list[str] | None, _in("Access", "A web page's origin that may call it. Repeatable.")]
LogContent = Annotated[bool, _in("Access", "Log requests and replies too.", "--log-content")]
Record = Annotated[
    str | None, _in("Access", "Keep the traffic in this store, as in sqlite:///runs.db.", metavar="URL")
]
Others = Annotated[
    list[str] | None,
    _in("Models", "Serve this too, to requests that name it. Repeatable.", metavar="[NAME=]MODEL"),
]
Window = Annotated[int | None, _in("Models", "The context window, in tokens.", min=1)]
Fields = Annotated[
    list[str] | None,
    _in("Models", "Set a field of the profile, such as coached=true. Repeatable.", metavar="NAME=VALUE"),
]
Nudges = Annotated[int, _in("Hardening", "How often a reply that will not do is asked for again.", min=0)]
NoNudges = Annotated[bool, _in("Hardening", "Pass announcements on as answers.", "--no-nudges")]
NoSanitize = Annotated[bool, _in("Hardening", "Leave tags and tokens in the text.", "--no-sanitize")]
NoClaims = Annotated[bool, _in("Hardening", "Do not check claims of action.", "--no-check-claims")]
NoValues = Annotated[bool, _in("Hardening", "Do not check the values in answers.", "--no-check-values")]
NoArguments = Annotated[bool, _in("Hardening", "Do not check where ids come from.", "--no-check-arguments")]
Prompted = Annotated[bool, _in("Hardening", "Describe tools in the prompt.", "--no-native-tools")]
Opens = Annotated[bool, _in("Hardening", "The model's replies begin inside <think>.", "--opens-reasoning")]
Attempts = Annotated[int, _in("Policies", "Tries for a model call that fails.", min=1)]
Backoff = Annotated[float, _in("Policies", "The longest wait between tries, in seconds.")]
Fallbacks = Annotated[
    list[str] | None,
    _in("Policies", "A model to turn to when those before it fail. Repeatable.", metavar="MODEL"),
]
Total = Annotated[float | None, _in("Policies", "Seconds for a whole model call. 0 lifts a timeout.", min=0)]
FirstEvent = Annotated[float | None, _in("Policies", "Seconds until its first data.", min=0)]
Idle = Annotated[float | None, _in("Policies", "Seconds between its data.", min=0)]
Rate = Annotated[int | None, _in("Policies", "Model calls a minute. Further ones wait.", min=1)]
TokenRate = Annotated[int | None, _in("Policies", "Tokens a minute, beside --rate-limit.", min=1)]
Burst = Annotated[int, _in("Policies", "Calls that may start at once under the rate limit.", min=1)]
NoWait = Annotated[bool, _in("Policies", "Answer 429 at the rate limit, instead of waiting.", "--no-wait")]
Budget = Annotated[int | None, _in("Policies", "Tokens that all requests together may use.", min=0)]
Dollars = Annotated[float | None, _in("Policies", "US dollars that all requests together may cost.", min=0)]
Shared = Annotated[
    str | None,
    _in(
        "Replicas",
        "A redis:// URL, through which replicas share the rate limit and the budgets.",
        envvar="SUREFOOT_SHARED_LIMITS",
        metavar="URL",
    ),
]
LimitsKey = Annotated[
    str | None,
    _in(
        "Replicas",
        "Those who give the same name share the limits. The default is --model.",
        envvar="SUREFOOT_LIMITS_KEY",
        metavar="NAME",
    ),
]
FailOpen = Annotated[bool, _in("Replicas", "Carry on alone while that server is down.", "--fail-open")]
BodySize = Annotated[int, _in("Limits", "The largest request, in MiB.", min=1)]
Concurrency = Annotated[int, _in("Limits", "Requests at a time. Further ones get 429.", min=1)]
Drain = Annotated[float, _in("Limits", "Seconds that requests get to end after SIGTERM.", min=0)]


def serve(
    model: ModelName = "local",
    base_url: BaseURL = None,
    host: Host = "127.0.0.1",
    port: Port = 8400,
    gateway_key: Key = None,
    allow_host: Hosts = None,
    allow_origin: Origins = None,
    log_content: LogContent = False,
    max_nudges: Nudges = 2,
    no_native_tools: Prompted = False,
    opens_reasoning: Opens = False,
    max_attempts: Attempts = _RETRY.max_attempts,
    max_backoff: Backoff = _RETRY.max_backoff,
    fallback: Fallbacks = None,
    timeout: Total = _TIMEOUT.total,
    first_event_timeout: FirstEvent = _TIMEOUT.first_event,
    idle_timeout: Idle = _TIMEOUT.idle,
    rate_limit: Rate = None,
    token_rate_limit: TokenRate = None,
    burst: Burst = 1,
    no_wait: NoWait = False,
    token_budget: Budget = None,
    cost_budget: Dollars = None,
    shared_limits: Shared = None,
    limits_key: LimitsKey = None,
    fail_open: FailOpen = False,
    max_body_mb: BodySize = 32,
    max_concurrency: Concurrency = 1024,
    drain_timeout: Drain = 30,
    no_nudges: NoNudges = False,
    no_sanitize: NoSanitize = False,
    no_check_claims: NoClaims = False,
    no_check_values: NoValues = False,
    no_check_arguments: NoArguments = False,
    escalate_to: EscalateTo = None,
    profile: ProfileFile = None,
    also_serve: Others = None,
    context_window: Window = None,
    profile_field: Fields = None,
    record: Record = None,
) -> int:
    """Serve a model, hardened, to any OpenAI or Anthropic client."""
    from surefoot.gateway import Gateway, server

    require(
        rate_limit or not (token_rate_limit or no_wait or burst > 1),
        "--token-rate-limit, --burst and --no-wait adjust a rate limit. Give --rate-limit too.",
    )
    require(
        shared_limits or not (limits_key or fail_open),
        "--limits-key and --fail-open are for shared limits. Set SUREFOOT_SHARED_LIMITS to a redis:// URL.",
    )
    require(
        not shared_limits or rate_limit or token_budget is not None or cost_budget is not None,
        "There is no limit to share. Give --rate-limit or --token-budget or --cost-budget, "
        "or unset SUREFOOT_SHARED_LIMITS.",
    )
    sharing: dict[str, Any] = (
        {"shared": shared_limits, "key": limits_key or model, "fail_open": fail_open} if shared_limits else {}
    )
    policies: list[Policy] = (
        [Fallback(*(other_model(name, base_url) for name in fallback))] if fallback else []
    )
    first_backoff = min(_RETRY.initial_backoff, max_backoff)
    policies.append(Retry(max_attempts=max_attempts, max_backoff=max_backoff, initial_backoff=first_backoff))
    if rate_limit:
        mode: Literal["reject", "wait"] = "reject" if no_wait else "wait"
        policies.append(
            RateLimit(requests=rate_limit, per=60, burst=burst, tokens=token_rate_limit, mode=mode, **sharing)
        )
    if token_budget is not None:
        policies.append(TokenBudgetPolicy(TokenBudget(token_budget, **sharing)))
    if cost_budget is not None:
        policies.append(_naming_the_flag(CostBudget(cost_budget, **sharing)))
    policies.append(
        Timeout(total=timeout or None, first_event=first_event_timeout or None, idle=idle_timeout or None)
    )
    fields = dict(map(_field, profile_field or ()))
    if context_window:
        fields["context_window"] = context_window
    if no_native_tools:
        fields["native_tools"] = False
    if opens_reasoning:
        fields["opens_reasoning"] = True
    first = _described(model, base_url, {**(load_profile(profile) if profile else {}), **fields})
    gateway = Gateway(
        first,
        models=_named({model: first}, also_serve, base_url, fields) if also_serve else None,
        policies=policies,
        max_nudges=max_nudges,
        gateway_key=gateway_key,
        allowed_hosts=[*(allow_host or ()), *([] if ":" in host or not host else [host])],
        allowed_origins=allow_origin or (),
        max_body_bytes=max_body_mb * 2**20,
        max_concurrency=max_concurrency,
        log_content=log_content,
        nudges=not no_nudges,
        sanitize=not no_sanitize,
        check_claims=not no_check_claims,
        check_values=not no_check_values,
        check_arguments=not no_check_arguments,
        escalate_to=other_model(escalate_to, base_url) if escalate_to else None,
        record=record,
    )
    _log_to_stderr()
    server.run(gateway, server.listen(host, port, has_key=gateway_key is not None), drain=drain_timeout)
    return 0


def _naming_the_flag(budget: CostBudget) -> Policy:
    def policy(model: Model) -> Model:
        try:
            return budget(model)
        except ConfigurationError as error:
            message = str(error).replace(PRICE_OPTION, f"--profile-field 'price={PRICE_EXAMPLE}'")
            raise ConfigurationError(
                f"{message} A model of --fallback or --escalate-to needs a list price."
            ) from None

    return policy


def _field(text: str) -> tuple[str, Any]:
    from pydantic import TypeAdapter, ValidationError

    name, _, given = text.partition("=")
    name, kinds = name.replace("-", "_"), get_type_hints(Profile)
    known = [field for field in kinds if field not in ("provider", "name")]
    require(name in known, f"--profile-field takes NAME=VALUE, with one of these names: {', '.join(known)}.")
    try:
        return name, TypeAdapter(kinds[name]).validate_json(given, strict=True)
    except ValidationError as error:
        example = PRICE_EXAMPLE if name == "price" else "true or 8192"
        raise ConfigurationError(
            f"--profile-field {name}: {error.errors()[0]['msg']}. Write it as JSON, such as {example}."
        ) from None


def _described(name: str, base_url: str | None, fields: dict[str, Any]) -> Model:
    if provider_of(name) == "local" and not base_url and "context_window" in fields:
        from surefoot.models import Local  # It has to allocate the window.

        return Local(name.partition(":")[2] or None, context_window=fields["context_window"], profile=fields)
    return choose_model(name, base_url, profile=fields or None)


def _named(
    models: dict[str, Model], others: list[str], base_url: str | None, fields: dict[str, Any]
) -> dict[str, Model]:
    """A model under two names is still one model."""
    made = dict(models)
    for other in others:
        name, model = other.split("=", 1) if "=" in other else (other, other)
        require(name and model, "--also-serve takes MODEL or NAME=MODEL, as in fast=ollama:qwen3:4b.")
        require(name not in models, f"Two models have the name {name!r}. Give one another, as NAME=MODEL.")
        if model not in made:
            made[model] = _described(model, None if provider_of(model) else base_url, fields)
        models[name] = made[model]
    return models


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log = logging.getLogger("surefoot.gateway")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
