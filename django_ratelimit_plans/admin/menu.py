"""The index lists the pages that people start from. Each of those links to the ones that belong with it."""

from typing import Any

from django.db.models import Model

from .. import models

# In the order of the index: what support looks at, and then the rules.
SECTIONS: list[tuple[type[Model], ...]] = [
    (models.Overview,),
    (models.Customer, models.Explain, models.Assignment, models.Override, models.AccessRule),
    (models.Violation,),
    (models.Plan, models.Limit, models.Endpoint),
    (models.LoginRule, models.Lockout),
    (models.BanRule, models.Ban),
    (models.Revision,),
]


def starting_pages(pages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of each section, the first page that this person may open. A project's own pages come last."""
    by_model = {page.get("model"): page for page in pages}
    firsts = [next((by_model[each] for each in section if each in by_model), None) for section in SECTIONS]
    ours = {model for section in SECTIONS for model in section}
    return [*filter(None, firsts), *(page for page in pages if page.get("model") not in ours)]


def section_of(model: type[Model]) -> tuple[type[Model], ...]:
    return next((section for section in SECTIONS if model in section), ())
