"""OpenTelemetry spans and metrics. Nothing is recorded or imported until the application sets up an SDK."""

from surefoot.telemetry.tracing import Tracing

__all__ = ["Tracing"]
