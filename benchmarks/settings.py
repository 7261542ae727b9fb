"""A method's settings: its constructor arguments, validated and compared."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast, get_type_hints

import pytorch_lightning as pl
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from vadbench.errors import InvalidValueError
from vadbench.leaderboard.records import format_validation_error
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.migrations import reject_renamed_hyperparameters

# For a plain module's argument without an annotation. YAML reads 1e-4 as a string, which `float` converts.
TYPES_BY_DEFAULT_TYPE: dict[type, Any] = {bool: bool, int: int | float, float: float, tuple: tuple}
JSON_ADAPTER: TypeAdapter[Any] = TypeAdapter(Any)


def resolve_settings(method_class: type[pl.LightningModule], settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` as JSON values, validated against the constructor's types and completed with its defaults."""
    reject_renamed_hyperparameters(method_class, settings)
    model = _create_settings_model(method_class)
    if unknown_names := settings.keys() - model.model_fields.keys():
        valid_names = ", ".join(model.model_fields) or "none"
        raise InvalidValueError(f"unknown setting {min(unknown_names)!r}; there are: {valid_names}")
    try:
        return model(**settings).model_dump(mode="json")
    except ValidationError as error:
        raise InvalidValueError(format_validation_error(error)) from error


def find_changed_settings(
    method_class: type[pl.LightningModule], first: dict[str, Any], second: dict[str, Any]
) -> set[str]:
    """Return the names of the settings that differ between `first` and `second`, after defaults and type conversion.

    Neither has to be valid, since --set may complete or correct a recipe.
    """
    fields = _create_settings_model(method_class).model_fields
    return {
        name
        for name in (first.keys() | second.keys()) & fields.keys()
        if normalize_value(fields[name], first.get(name, fields[name].default))
        != normalize_value(fields[name], second.get(name, fields[name].default))
    }


def normalize_value(field: FieldInfo, value: Any) -> Any:
    """Return `value` as the JSON value of the field's type, or unchanged if it is invalid."""
    with suppress(ValidationError):
        adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
        return adapter.dump_python(adapter.validate_python(value), mode="json", fallback=repr)
    return value


def build_module(module_class: type[pl.LightningModule], settings: dict[str, Any]) -> pl.LightningModule:
    """Construct `module_class` from the result of `resolve_settings`."""
    return module_class(**create_constructor_arguments(module_class, settings))


def create_constructor_arguments(module_class: type[pl.LightningModule], settings: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON values for a `Method`, and values of the declared types for a plain module."""
    if issubclass(module_class, Method):
        return settings
    arguments = {}
    for name, value in settings.items():
        field = _create_settings_model(module_class).model_fields[name]
        is_default = not field.is_required() and value == JSON_ADAPTER.dump_python(field.default, mode="json")
        arguments[name] = (
            field.default if is_default else TypeAdapter(field.rebuild_annotation()).validate_python(value)
        )
    return arguments


def list_setting_names(module_class: type[pl.LightningModule]) -> list[str]:
    """Return the constructor arguments that are settings."""
    return list(_create_settings_model(module_class).model_fields)


def _build_settings_model(module_class: type[pl.LightningModule]) -> type[BaseModel]:
    types: dict[str, Any] = {}
    with suppress(NameError):  # an annotation names a type that is imported only under TYPE_CHECKING
        types = get_type_hints(module_class.__init__, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(module_class).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        is_required = parameter.default is parameter.empty
        default = ... if is_required else parameter.default
        if issubclass(module_class, Method):
            fields[name] = types.get(name, Any), default
            continue
        setting_type = types.get(name, TYPES_BY_DEFAULT_TYPE.get(type(default), Any))
        if _is_json_compatible(setting_type, None if is_required else default):
            fields[name] = (setting_type | None if default is None else setting_type), default
        elif is_required:
            raise InvalidValueError(
                f"the constructor argument {name!r} has the type {setting_type}, which a setting cannot have; "
                "give it a default, or create the object in the constructor from numbers and strings"
            )
    return create_model("Settings", __config__=ConfigDict(allow_inf_nan=False, protected_namespaces=()), **fields)


# The cast is for mypy, which does not accept a LightningModule class as the Hashable argument of `cache`.
_create_settings_model = cast(Callable[[type[pl.LightningModule]], type[BaseModel]], cache(_build_settings_model))


def _is_json_compatible(setting_type: Any, default: Any) -> bool:
    """Return False for an argument such as `activation=nn.ReLU`, which a record cannot store."""
    try:
        TypeAdapter(setting_type)
        JSON_ADAPTER.dump_json(default)
    except (PydanticUserError, ValueError):
        return False
    return not isinstance(default, float) or math.isfinite(default)
