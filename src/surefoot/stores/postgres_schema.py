"""The tables and procedures of a PostgreSQL store.

Each write is one call of a procedure that commits by itself. So the server never waits for a client while it
holds a lock, not even for the message that ends a statement. Each write carries a random token, by which a
repeat is recognised when the first answer was lost.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from surefoot.core.errors import StoreError
from surefoot.stores.marks import ANYTHING

if TYPE_CHECKING:
    from psycopg import Connection

VERSION = 1

# Writers of one conversation take turns. Posts do too, so that the inbox only ever grows at its end.
# Under a stricter default isolation, they would not see what the writer before them did.
_TAKE_TURN = """
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM pg_advisory_xact_lock(('x' || left(replace(_id::text, '-', ''), 16))::bit(64)::bigint);"""


def _append(parameters: str = "", marking: str = "") -> str:
    return f"""
CREATE OR REPLACE PROCEDURE surefoot_append(
    _id uuid, _token uuid, _name bytea, _bodies bytea[], _first float8, _last float8,
    _expected bigint, _taken bigint, {parameters} INOUT _found bigint
) LANGUAGE plpgsql AS $$ BEGIN {_TAKE_TURN}
    _found := coalesce((SELECT length FROM surefoot_sessions WHERE id = _id), 0);
    IF _found <> _expected THEN
        PERFORM FROM surefoot_log WHERE session = _id AND position = _expected AND token = _token;
        IF FOUND THEN _found := _expected; END IF;
    ELSIF cardinality(_bodies) > 0 THEN
        INSERT INTO surefoot_log
            SELECT _id, _expected + n - 1, _token, body FROM unnest(_bodies) WITH ORDINALITY AS b (body, n);
        INSERT INTO surefoot_sessions VALUES (_id, _name, _expected + cardinality(_bodies), _first, _last)
            ON CONFLICT (id) DO UPDATE SET length = excluded.length, updated = excluded.updated;
        {marking}
        CALL surefoot_take(_id, _token, _taken);
    ELSIF NOT EXISTS (SELECT FROM surefoot_inbox WHERE session = _id AND taken_by = _token) THEN
        CALL surefoot_take(_id, _token, _taken);
    END IF;
    COMMIT;
END $$;"""


# Names and entries are bytes, as `text` and `jsonb` refuse NUL and lone surrogates, and `jsonb` sorts keys.
_OBJECTS = f"""
CREATE TABLE surefoot_format (version integer PRIMARY KEY);
INSERT INTO surefoot_format VALUES ({VERSION});

CREATE TABLE surefoot_sessions (
    id uuid PRIMARY KEY, name bytea NOT NULL, length bigint NOT NULL,
    created float8 NOT NULL, updated float8 NOT NULL
);
CREATE TABLE surefoot_log (
    session uuid, position bigint, token uuid NOT NULL, body bytea NOT NULL, PRIMARY KEY (session, position)
);
-- An item that was taken loses its body. Its token stays, so that it cannot be posted again.
CREATE TABLE surefoot_inbox (
    session uuid, token uuid, number bigint GENERATED ALWAYS AS IDENTITY, body bytea, taken_by uuid,
    PRIMARY KEY (session, token)
);
CREATE INDEX surefoot_waiting ON surefoot_inbox (session, number) WHERE taken_by IS NULL;

{_append()}

CREATE PROCEDURE surefoot_take(_id uuid, _token uuid, _count bigint) LANGUAGE plpgsql AS $$ BEGIN
    IF _count > 0 THEN
        UPDATE surefoot_inbox SET body = NULL, taken_by = _token WHERE session = _id AND token IN (
            SELECT token FROM surefoot_inbox WHERE session = _id AND taken_by IS NULL
            ORDER BY number LIMIT _count
        );
    END IF;
END $$;

CREATE PROCEDURE surefoot_post(_id uuid, _token uuid, _body bytea) LANGUAGE plpgsql AS $$ BEGIN {_TAKE_TURN}
    INSERT INTO surefoot_inbox (session, token, body) VALUES (_id, _token, _body) ON CONFLICT DO NOTHING;
    COMMIT;
END $$;

CREATE PROCEDURE surefoot_delete(_id uuid) LANGUAGE plpgsql AS $$ BEGIN {_TAKE_TURN}
    DELETE FROM surefoot_log WHERE session = _id;
    DELETE FROM surefoot_inbox WHERE session = _id;
    DELETE FROM surefoot_sessions WHERE id = _id;
    COMMIT;
END $$;
"""

_MARKING = """
        INSERT INTO surefoot_marks SELECT _id, unnest(_gained) ON CONFLICT DO NOTHING;
        DELETE FROM surefoot_marks WHERE session = _id AND mark = ANY(_lost);"""

# The index leaves the format as it is, so that workers of an earlier release go on writing. Their procedure
# notes that marks are missing. Whoever may use the conversations gets the same rights on the marks.
_INDEX = f"""
LOCK TABLE surefoot_sessions IN SHARE ROW EXCLUSIVE MODE;
CREATE TABLE surefoot_marks (
    session uuid REFERENCES surefoot_sessions ON DELETE CASCADE, mark bigint, PRIMARY KEY (session, mark)
);
INSERT INTO surefoot_marks SELECT id, {ANYTHING} FROM surefoot_sessions;
CREATE INDEX surefoot_by_mark ON surefoot_marks (mark);
CREATE INDEX surefoot_by_time ON surefoot_sessions (updated, id);
EXECUTE coalesce((
    SELECT string_agg(format(
        'GRANT %s ON surefoot_marks TO %s;',
        CASE WHEN privilege_type = 'INSERT' THEN 'SELECT, INSERT, DELETE' ELSE 'SELECT' END,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    ), '')
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = 'surefoot_sessions'::regclass AND privilege_type IN ('SELECT', 'INSERT')
), '');
{_append(marking=f"INSERT INTO surefoot_marks VALUES (_id, {ANYTHING}) ON CONFLICT DO NOTHING;")}
{_append("_gained bigint[], _lost bigint[],", _MARKING)}
"""


def _unless_there(table: str, statements: str) -> str:
    """Sent as one message, so that a client cannot stall half way. The lock's number spells "surefoot"."""
    return f"""
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(x'73757265666f6f74'::bigint);
DO $create$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema AND tablename = '{table}')
    THEN {statements} END IF;
END $create$;
COMMIT;
"""


def prepare(db: Connection[Any]) -> bool:
    """Create what is missing, and refuse an unknown format. Returns whether the database has the index."""
    import psycopg

    def lacks(table: str) -> bool:
        return bool(db.execute("SELECT to_regclass(%s) IS NULL", (table,)).fetchall()[0][0])

    if lacks("surefoot_format"):
        db.execute(_unless_there("surefoot_format", _OBJECTS))
    version = db.execute("SELECT max(version) FROM surefoot_format").fetchall()[0][0]
    if version is None:
        raise StoreError("its table surefoot_format is empty. Restore a backup, or use another database.")
    if version > VERSION:
        raise StoreError(f"a newer Surefoot wrote it (format {version}). Upgrade to open it.")
    if lacks("surefoot_marks"):
        try:
            db.execute(_unless_there("surefoot_marks", _INDEX))
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction):
            db.execute("ROLLBACK")  # Only the tables' owner can add it. Searches are slower until then.
            return False
    return True
