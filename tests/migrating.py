"""Moving the test database to one of the app's migrations."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

APP = "django_ratelimit_plans"


def migrate_to(name=None):
    """Returns the models as they then are. With no name, it goes to the latest."""
    executor = MigrationExecutor(connection)
    executor.loader = MigrationLoader(connection, replace_migrations=False)
    (target,) = [(APP, name)] if name else [max(executor.loader.graph.leaf_nodes(APP))]
    executor.migrate([target])
    return executor.loader.project_state(target).apps
