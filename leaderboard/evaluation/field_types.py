"""Constrained number types for the metric fields of records."""

from typing import Annotated

from pydantic import Field

ROUNDING_TOLERANCE = 1e-9

Fraction = Annotated[float, Field(ge=-ROUNDING_TOLERANCE, le=1 + ROUNDING_TOLERANCE)]
Kappa = Annotated[float, Field(ge=-1 - ROUNDING_TOLERANCE, le=1 + ROUNDING_TOLERANCE)]
Count = Annotated[int, Field(ge=0, lt=2**53)]  # exactly representable in float64
