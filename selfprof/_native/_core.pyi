"""The compiled extension. core.h declares what `lib` has."""

from typing import Any

ffi: Any
lib: Any
