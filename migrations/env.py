"""Alembic's entry point. `monitor.store.engine.schema` calls it inside a transaction of its own."""

from alembic import context

from monitor.store.engine.schema import metadata, version

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=version.name,
    render_as_batch=True,
)
context.run_migrations()
