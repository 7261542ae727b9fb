"""Suites: which methods run on which datasets, with which settings and seeds."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from vadbench.datamodules.datasets.crowd_splits import CrowdProtocol
from vadbench.datamodules.formats.yaml import read_yaml
from vadbench.datamodules.registry import get_dataset
from vadbench.errors import InputError
from vadbench.leaderboard.records import (
    DATA_PREFIX,
    EXTERNAL_SUITE,
    ROW_NAME_PATTERN,
    SUPERSEDED_DIRECTORY,
    TRAINER_PREFIX,
    format_validation_error,
    qualify_options,
)

BASELINE_METHODS = ("frame-difference", "majority-class")
MAX_FILE_BYTES = 1_000_000
BUILT_IN_SUITES = ("demo", "ci", "cpu", "ablations", "paper")
RESERVED_NAMES = (*BUILT_IN_SUITES, EXTERNAL_SUITE, SUPERSEDED_DIRECTORY)
CUSTOM_PREFIX = "custom-"  # for a suite that must not be mistaken for a built-in one, or for a reserved directory
RENAMED_KEYS = {"not_on": "exclude_datasets", "if_present": "optional_datasets"}


def _flatten_sections(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with the entries of their `data` and `trainer` mappings under qualified names."""
    flat_values = dict(values)
    for section, section_values in values.items():
        if f"{section}." in (DATA_PREFIX, TRAINER_PREFIX) and isinstance(section_values, dict):
            del flat_values[section]
            for name, value in section_values.items():
                if f"{section}.{name}" in flat_values:
                    raise ValueError(f"'{section}.{name}' is given twice")
                flat_values[f"{section}.{name}"] = value
    return flat_values


def _validate_grid(grid: dict[str, Any]) -> dict[str, Any]:
    for name, values in grid.items():
        if not (isinstance(values, list) and values):
            raise ValueError(f"{name} needs a list of values, as in `{name}: [A, B]`, got {values!r}")
    return grid


NoneAsEmpty = BeforeValidator(lambda value: {} if value is None else value)  # a YAML key without a value
ScalarAsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Settings = Annotated[dict[str, Any], NoneAsEmpty]
Overrides = Annotated[Settings, AfterValidator(_flatten_sections)]
CaseInsensitiveProtocol = Annotated[CrowdProtocol, BeforeValidator(lambda value: str(value).lower())]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], ScalarAsList, Field(min_length=1)]
RowName = Annotated[str, Field(pattern=ROW_NAME_PATTERN)]


class _SuiteMapping(BaseModel):
    """A mapping in a suite file. An unknown key is an error, which for a renamed key states the new name."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def reject_renamed_keys(cls, fields: Any) -> Any:
        for old_key, new_key in RENAMED_KEYS.items():
            if isinstance(fields, dict) and old_key in fields:
                raise ValueError(f"the key {old_key!r} was renamed to {new_key!r}")
        return fields


class Recipe(_SuiteMapping):
    """One row of a suite: a method, its settings, and the options of its DataModule and its Trainer."""

    method: str | None = None  # defaults to the row's name
    seeds: Seeds = []  # defaults to the suite's seeds
    settings: Settings = {}
    data: Settings = {}
    trainer: Settings = {}
    per_dataset: Annotated[dict[str, Overrides], NoneAsEmpty] = {}  # overrides `settings`, `data` and `trainer`
    exclude_datasets: Annotated[list[str], ScalarAsList] = []
    protocols: Annotated[list[CaseInsensitiveProtocol], ScalarAsList, Field(min_length=1)] = []  # of a classifier
    per_protocol: Annotated[dict[CaseInsensitiveProtocol, Overrides], NoneAsEmpty] = {}  # overrides `per_dataset`
    sweep: Annotated[Overrides, AfterValidator(_validate_grid)] = {}  # lists of values; overrides all other keys

    def get_options(self, dataset: str, protocol: CrowdProtocol | None) -> dict[str, Any]:
        """Return the unvalidated options for this dataset and protocol by qualified name, without any defaults."""
        settings_by_dataset = {get_dataset(name).name: settings for name, settings in self.per_dataset.items()}
        protocol_settings = self.per_protocol.get(protocol, {}) if protocol else {}
        # `settings` takes precedence, because `with_option` stores qualified names there.
        values = qualify_options({}, self.data, self.trainer) | self.settings
        return values | settings_by_dataset.get(dataset, {}) | protocol_settings

    def with_option(self, name: str, value: Any) -> "Recipe":
        """Return a copy in which the option has `value` on every dataset and under every protocol, also if swept."""
        override = {name: value}
        return self.model_copy(
            update={
                "settings": self.settings | override,
                "per_dataset": {dataset: settings | override for dataset, settings in self.per_dataset.items()},
                "per_protocol": {protocol: settings | override for protocol, settings in self.per_protocol.items()},
                "sweep": self.sweep | {name: [value]} if name in self.sweep else self.sweep,
            }
        )


class SuiteDefinition(_SuiteMapping):
    """The top-level keys of a suite file."""

    datasets: Annotated[list[str], ScalarAsList, Field(min_length=1)]
    optional_datasets: Annotated[list[str], ScalarAsList] = []  # skipped if they are missing or incomplete
    seeds: Seeds = [0]
    rows: dict[RowName, Annotated[Recipe, NoneAsEmpty]]


class Suite(SuiteDefinition):
    """A loaded suite, with its name and origin."""

    name: str
    file: Path | None = None  # None for a built-in suite
    original_rows: dict[str, Recipe] = {}  # all rows, before --methods and --set
    has_seed_selection: bool = False  # whether `seeds` comes from --seeds, and so also replaces the seeds of a row

    def get_seeds(self, recipe: Recipe) -> list[int]:
        """Return the seeds of one of the suite's rows."""
        return self.seeds if self.has_seed_selection else recipe.seeds or self.seeds

    def apply_selection(
        self, methods: Sequence[str] | None, datasets: Sequence[str] | None, seeds: Sequence[int] | None
    ) -> "Suite":
        """Return the suite with this selection instead of its own. A method that it lacks runs with its defaults."""
        rows: dict[str, Recipe] = {}
        for method in methods or []:
            matching_rows = {
                row: recipe
                for row, recipe in self.rows.items()
                if method.lower() in (row.lower(), (recipe.method or row).lower())
            }
            rows |= matching_rows or {method: Recipe()}
        selection = {
            "rows": rows or self.rows,
            "datasets": datasets or self.datasets,
            "optional_datasets": [] if datasets else self.optional_datasets,
            "seeds": seeds or self.seeds,
        }
        fields = dict(_validate_definition(selection, "the command line"))
        return self.model_copy(update=fields | {"has_seed_selection": self.has_seed_selection or bool(seeds)})

    def find_method_row(self, method: str) -> tuple[str, Recipe]:
        """Return the original row that is named for `method`, or else the method with its defaults."""
        for row, recipe in self.original_rows.items():
            if method.lower() == row.lower() == (recipe.method or row).lower():
                return row, recipe
        return method, Recipe()


def load_suite(name_or_file: str) -> Suite:
    """Load a built-in suite by name, or a YAML file. The baseline methods are added to its rows."""
    if name_or_file.lower() in BUILT_IN_SUITES:
        name = name_or_file.lower()
        path = None
        content = resources.files(__name__).joinpath(f"{name}.yaml").read_bytes()
    else:
        path = Path(name_or_file)
        if not path.is_file():
            raise InputError(f"the suite {name_or_file!r} is neither a file nor one of {', '.join(BUILT_IN_SUITES)}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of 1 MB for a suite")
        is_reserved = path.stem.lower() in RESERVED_NAMES or path.stem.startswith(".")
        name = CUSTOM_PREFIX + path.stem if is_reserved else path.stem
        content = path.read_bytes()
    fields = read_yaml(content, name_or_file)
    if not isinstance(fields, dict) or "name" in fields:
        raise InputError(
            f"{name_or_file} must hold the keys datasets, seeds and rows; the file's name is the suite's name"
        )
    definition = _validate_definition(fields, name_or_file)
    definition.rows = {baseline: Recipe() for baseline in BASELINE_METHODS} | definition.rows
    return Suite(**dict(definition), name=name, file=path, original_rows=definition.rows)


def _validate_definition(fields: dict[str, Any], origin: str) -> SuiteDefinition:
    try:
        return SuiteDefinition.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{origin}: {format_validation_error(error)}") from error
