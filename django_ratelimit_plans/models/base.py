"""What the models share: base classes, generated columns and helpers for validation."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, Self, cast

from django.core.exceptions import ValidationError
from django.db import connections, models, router, transaction
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.errors import RuleError
from ..core.rates import parse_rate


class Mode(models.TextChoices):
    """The modes of a login rule or a ban rule. A limit has its own, since it can also be soft."""

    ENFORCE = "enforce", _("Enforce")
    SHADOW = "shadow", _("Watch only: log, but never refuse")
    OFF = "off", _("Off")


def primary(model: type[models.Model]) -> Any:
    """Returns the model's rows on the database that takes its writes. A replica may lag behind."""
    return model._default_manager.using(router.db_for_write(model))


def can_choose_level(alias: str) -> bool:
    """Whether read_committed() applies: the database is PostgreSQL, and no transaction is open."""
    return connections[alias].vendor == "postgresql" and connections[alias].get_autocommit()


@contextmanager
def read_committed(alias: str) -> Iterator[None]:
    """Runs the block in a PostgreSQL transaction at READ COMMITTED.

    Our writes wait for a row's lock and then go on from its latest values. At a stricter level, which may be
    the server's default, PostgreSQL would fail all but the first with "could not serialize access".
    """
    with transaction.atomic(alias):
        with connections[alias].cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


@contextmanager
def as_field_error(field: str = "") -> Iterator[None]:
    """Turns a RuleError into a translated ValidationError on its field."""
    try:
        yield
    except RuleError as error:
        raise ValidationError({field or error.field: gettext(error.template) % error.values}) from error


def generated_integer(expression: models.Case) -> Any:
    return models.GeneratedField(expression=expression, output_field=models.IntegerField(), db_persist=True)


def shadow_slot() -> Any:
    """Returns a column that is 1 for a shadow rule and 0 for any other.

    In a unique constraint with null_if_off(), it allows one enforced rule, one shadow rule and any number
    that are off.
    """
    return generated_integer(models.Case(models.When(mode="shadow", then=1), default=0))


def null_if_off() -> Any:
    """Returns a column that is NULL for a rule that is off.

    NULLs never clash in a unique constraint, so this stands in for a constraint with a condition, which
    MariaDB lacks.
    """
    return generated_integer(
        models.Case(models.When(mode="off", then=None), default=1, output_field=models.IntegerField())
    )


def check_fixed_rate(text: str, most: int, message: Any) -> None:
    """Raises the message unless the rate is from 1 to `most` in a fixed time.

    The message is a lazy translation, since rules may be parsed before translations can be loaded.
    """
    with as_field_error("rate"):
        rate = parse_rate(text)
    if rate is None or rate.is_calendar or not 1 <= rate.amount <= most:
        raise ValidationError({"rate": message})


@contextmanager
def collected_in(errors: dict[str, list[ValidationError]], field: str = "") -> Iterator[None]:
    """Works like as_field_error(), but adds the error to `errors`, so that several can be raised together."""
    try:
        with as_field_error(field):
            yield
    except ValidationError as error:
        error.update_error_dict(errors)


def _check_related_row(field: Any, key: Any) -> None:
    if not primary(field.related_model).filter(pk=field.to_python(key)).exists():
        about = {"model": field.related_model._meta.verbose_name, "pk": key, "field": "id", "value": key}
        error = ValidationError(field.error_messages["invalid"], "invalid", about)
        raise ValidationError({field.name: error})


def _at_read_committed(write: Callable[..., Any]) -> Any:
    @wraps(write)
    def run(rows: Any, *arguments: Any, **options: Any) -> Any:
        with read_committed(rows.db) if can_choose_level(rows.db) else nullcontext():
            return write(rows, *arguments, **options)

    return run


class PrimaryRows(models.QuerySet[Any]):
    """Rows that are read where they are written, unless using() names another database.

    Django's forms, admin and related fields would otherwise ask a replica, which may lag behind.
    """

    update = _at_read_committed(models.QuerySet.update)
    delete = _at_read_committed(models.QuerySet.delete)
    bulk_create = _at_read_committed(models.QuerySet.bulk_create)

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)  # type: ignore[attr-defined]


class ChoiceRows(PrimaryRows):
    """The rows of a small table that forms offer as choices."""

    def iterator(self, chunk_size: int | None = None) -> Iterator[Any]:
        """Reads all the rows at once. Django would use a server-side cursor, which PgBouncer loses."""
        return iter(self.all())


class Table(models.Model):
    """The base of all this app's models."""

    objects = PrimaryRows.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"


class Record(Table):
    """A table that only this app reads and writes. It has no page in the admin, and so no permissions."""

    class Meta:
        abstract = True
        default_permissions = ()


class Validated(Table):
    """A model that is validated on every save.

    The models of a rules file also have clean_alone(), for the checks that need no other row.
    """

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        self.full_clean()
        super().save(**options)

    def save_unchecked(self) -> None:
        """Saves one of several rows that are valid only together. The caller validates them afterwards."""
        super().save()

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        """Looks for the row of each foreign key on the primary. Django would look on a replica."""
        errors: dict[str, list[ValidationError]] = {}
        checked = set(exclude or ())
        fields: Any = self._meta.fields
        for field in fields:
            if field.is_relation and field.name not in checked and getattr(self, field.attname):
                checked.add(field.name)
                with collected_in(errors):
                    _check_related_row(field, getattr(self, field.attname))
        with collected_in(errors):
            super().clean_fields(checked)
        if errors:
            raise ValidationError(errors)

    def validate_constraints(self, exclude: Collection[str] | None = None) -> None:
        """Does nothing, as clean() checks the same things in plainer words.

        The database still catches races.
        """

    def others(self) -> models.QuerySet[Self]:
        return cast("models.QuerySet[Self]", primary(type(self)).exclude(pk=self.pk))
