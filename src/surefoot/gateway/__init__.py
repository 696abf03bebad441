"""An HTTP front door that hardens other people's agents. It needs the `gateway` extra."""

from surefoot.gateway.app import Gateway

__all__ = ["Gateway"]
