"""`records`, the view that users query. It puts the names back on the values of wide rows."""

from sqlalchemy import Connection

from monitor.store.engine.driver import is_postgres
from monitor.store.engine.tables import records

# The values are quoted so that SQLite passes their digits on as they are.
_NAMED = {
    "sqlite": """
        SELECT '{' || group_concat(
            json_quote(json_extract(n.names, '$[' || v.key || ']')) || ':' || v.value) || '}'
        FROM record_names n, json_each('["' || replace(r.extra, ',', '","') || '"]') v
        WHERE n.run_id = r.run_id AND n.digest = r.names_digest
    """,
    "postgresql": """
        SELECT json_object_agg(k.name, v.value::json)::text
        FROM record_names n,
            json_array_elements_text(n.names::json) WITH ORDINALITY k (name, place),
            unnest(string_to_array(r.extra, ',')) WITH ORDINALITY v (value, place)
        WHERE n.run_id = r.run_id AND n.digest = r.names_digest AND k.place = v.place
    """,
}
_READERS = """
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_class, aclexplode(relacl)
    WHERE oid = 'record_rows'::regclass AND privilege_type = 'SELECT'
"""


def create(connection: Connection) -> None:
    named = _NAMED[connection.dialect.name]
    extra = f"CASE WHEN r.names_digest IS NULL THEN r.extra ELSE ({named}) END AS extra"
    shown = (name for name in records.c.keys() if name != "names_digest")  # noqa: SIM118
    columns = ", ".join(extra if name == "extra" else f'r."{name}"' for name in shown)
    connection.exec_driver_sql(f"CREATE VIEW records AS SELECT {columns} FROM record_rows r")
    if is_postgres(connection):  # Whoever may read the table, such as Grafana, may read the view.
        for role in connection.exec_driver_sql(_READERS).scalars().all():
            connection.exec_driver_sql(f"GRANT SELECT ON records TO {role}")
