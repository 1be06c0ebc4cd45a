"""The record of edits to the rules. rules/revisions/ writes it, and uses it to undo an edit."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from .base import Record, Table


class Revision(Table):
    """One recorded edit of the rules: a form in the admin, a rules file or a transaction."""

    class Source(models.TextChoices):
        ADMIN = "admin", _("in the admin")
        COMMAND = "command", _("by a command")
        CODE = "code", _("by the site's code")
        # By QuerySet.update(), SQL or a migration, or before the record began. `at` is when it was noticed.
        FOUND = "found", _("made in the database at some time before this")

    number = models.PositiveBigIntegerField(primary_key=True)
    at = models.BigIntegerField(db_index=True)  # in milliseconds
    source = models.CharField(max_length=10, choices=Source)
    author = models.CharField(max_length=150, blank=True)
    impact = models.JSONField(default=list)  # the sentences that its author was shown
    undoes = models.PositiveBigIntegerField(null=True)
    restores = models.PositiveBigIntegerField(null=True)
    corrects_usage = models.BooleanField(default=False)
    # By the id of each customer whose bill it has changed: each quota's name, and its sums before and after.
    bills = models.JSONField(default=dict)

    class Meta:
        verbose_name = _("change")
        verbose_name_plural = _("changes")
        default_permissions = ("view",)
        permissions = [
            ("restore_revision", "Can undo a change or restore the rules"),
            ("correct_usage", "Can correct the bill when undoing a change"),
        ]

    def __str__(self) -> str:
        return str(self.number)

    @property
    def is_baseline(self) -> bool:
        """Whether this revision only holds the rules as they were when the record began."""
        return self.number == 1 and self.source == self.Source.FOUND


class RuleChange(Record):
    """What a revision did to one row."""

    revision = models.ForeignKey(Revision, models.CASCADE, related_name="changes")
    kind = models.CharField(max_length=20)  # the rules file's table, such as "limits"
    row_id = models.BigIntegerField()
    before = models.JSONField(null=True)  # None if it was added
    after = models.JSONField(null=True)  # None if it was deleted
    titles = models.JSONField(default=dict)  # what its plan and endpoint were called, by keys like "plan 3"
    is_current = models.BooleanField(default=False, db_index=True)  # `after` is the row as it was last seen

    class Meta(Record.Meta):
        indexes = [models.Index(fields=["kind", "row_id", "id"], name="ratelimit_rule_history")]
