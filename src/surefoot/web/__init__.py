"""An agent behind a route of a FastAPI or Starlette application. It needs the `web` extra."""

from surefoot.web.routes import ag_ui_response, ai_sdk_response

__all__ = ["ag_ui_response", "ai_sdk_response"]
