"""The type parameters of Agent, Result and ToolContext. Left out, they are `Any`."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # Defaults reach `typing` in Python 3.13.

    Output = TypeVar("Output", default=Any, covariant=True)
    Deps = TypeVar("Deps", default=Any)
else:
    from typing import TypeVar

    Output, Deps = TypeVar("Output", covariant=True), TypeVar("Deps")

# For `__class_getitem__`, so that a parameter with a default can be left out at run time too.
any_parameters: Any = classmethod(GenericAlias)
