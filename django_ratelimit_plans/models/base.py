"""What the rule models share: they validate on every save."""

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


def mode_slot(base: Any = 0) -> Any:
    """A number for an enforced rule and the next for its shadow. Rules that are off get NULL, so never clash.

    It stands in for a conditional unique constraint, which MariaDB lacks.
    """
    number = models.Case(
        models.When(mode="enforce", then=base),
        models.When(mode="shadow", then=base + 1),
        output_field=models.BigIntegerField(),
    )
    return models.GeneratedField(
        expression=number, output_field=models.BigIntegerField(), db_persist=True, null=True
    )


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
