"""Moving the test database to one of the app's migrations."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

APP = "django_ratelimit_plans"


def migrate_to(name=None):
    """Returns the models as they then are. With no name, it goes to the latest."""
    executor = MigrationExecutor(connection)
    executor.loader = MigrationLoader(connection, replace_migrations=False)
    for key in executor.loader.replacements:  # or its models would be in the state of every other migration
        if key[0] == APP:
            executor.loader.graph.node_map.pop(key)
            executor.loader.graph.nodes.pop(key)
    (target,) = [(APP, name)] if name else [max(executor.loader.graph.leaf_nodes(APP))]
    executor.migrate([target])
    return executor.loader.project_state(target).apps
