"""What the models share. Those of rules validate on every save."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from django.core.exceptions import ValidationError
from django.db import models, router
from django.utils.translation import gettext

from ..core.errors import RuleError


def primary(model: type[models.Model]) -> Any:
    """The model's rows, from the database that takes its writes. A replica may not have the latest edit."""
    return model._default_manager.using(router.db_for_write(model))


@contextmanager
def as_field_error(field: str = "") -> Iterator[None]:
    """Turns a RuleError into a translated ValidationError on its field."""
    try:
        yield
    except RuleError as error:
        raise ValidationError({field or error.field: gettext(error.template) % error.values}) from error


def shadow_slot() -> Any:
    """1 in shadow, else 0. With null_if_off(), it stands in for a conditional unique constraint."""
    in_shadow = models.Case(models.When(mode="shadow", then=1), default=0)
    return models.GeneratedField(expression=in_shadow, output_field=models.IntegerField(), db_persist=True)


def null_if_off() -> Any:
    """NULLs never clash in a unique constraint. MariaDB has none with a condition."""
    is_on = models.Case(models.When(mode="off", then=None), default=1, output_field=models.IntegerField())
    return models.GeneratedField(expression=is_on, output_field=models.IntegerField(), db_persist=True)


@contextmanager
def all_errors() -> Iterator[Callable[[str], AbstractContextManager[None]]]:
    """Yields a stand-in for as_field_error() that holds each error back, so that all are raised together."""
    errors: dict[str, list[ValidationError]] = {}

    @contextmanager
    def checking(field: str) -> Iterator[None]:
        try:
            with as_field_error(field):
                yield
        except ValidationError as error:
            error.update_error_dict(errors)

    yield checking
    if errors:
        raise ValidationError(errors)


class Record(models.Model):
    """A table that only this app reads and writes. It has no page in the admin, and so no permissions."""

    class Meta:
        abstract = True
        default_permissions = ()


class Validated(models.Model):
    """The models of a rules file also have clean_alone(), for the checks that need no other row."""

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        self.full_clean()
        super().save(**options)

    def save_unchecked(self) -> None:
        """For changing several rows that are valid only together. The caller validates them afterwards."""
        super().save()

    def validate_constraints(self, exclude: Collection[str] | None = None) -> None:
        """Skipped, as clean() checks the same things in plainer words. The constraints still catch races."""

    def others(self) -> models.QuerySet[Self]:
        rows: models.QuerySet[Self] = primary(type(self)).exclude(pk=self.pk)
        return rows
