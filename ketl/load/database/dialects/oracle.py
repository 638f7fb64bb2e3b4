"""Oracle Database."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from ketl.load.database.dialects.generic import Generic

if TYPE_CHECKING:
    import pyarrow as pa

# An index entry has about 6,400 bytes, and a character up to four.
_KEY_CHARACTERS = 1500


class Oracle(Generic):
    types = {
        "null": "CLOB", "boolean": "NUMBER(1)", "integer": "NUMBER(19)", "float": "BINARY_DOUBLE",
        "decimal": "NUMBER(38,{scale})", "text": "CLOB", "date": "DATE", "time": "VARCHAR2(15)",
        "timestamp": "TIMESTAMP", "instant": "TIMESTAMP", "binary": "BLOB",
    }  # fmt: skip
    synonyms = {"BINARY_DOUBLE": "double", "BINARY_FLOAT": "real", "DATE": "timestamp(0)"}
    transactional = False

    def indexable(self, sql: str, columns: int) -> str:
        size = min(1000, _KEY_CHARACTERS // columns)
        return {"CLOB": f"VARCHAR2({size} CHAR)", "BLOB": f"RAW({size})"}.get(sql, sql)

    def comparable(self, name: str, sql: str) -> str:
        column = self.quote(name)
        if not sql.endswith("LOB"):
            return column
        # Large objects cannot be compared, so their length and their start stand for them.
        return f"LENGTH({column}) || ':' || DBMS_LOB.SUBSTR({column}, 990) AS {column}"

    def create_schema(self) -> None:
        """A schema is a user here, which is not for ketl to create."""

    def retype(self, table: str, types: Mapping[str, str], emptied: Collection[str]) -> None:
        """MODIFY takes another type only for a column that is empty."""
        target, spare = self.named(table), self.quote(self.spare)
        for name, sql in types.items():
            if self.spare in self.fields(table):
                self.drop_column(table, self.spare)
            self.add_column(table, self.spare, sql)
            if name not in emptied:
                self.run(f"UPDATE {target} SET {spare} = {self.quote(name)}")
            self.drop_column(table, name)
            self.run(f"ALTER TABLE {target} RENAME COLUMN {spare} TO {self.quote(name)}")

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl.load.database.values import require_none

        values = super().fit(values, sql)
        if values.type in (pa.string(), pa.binary()):
            require_none(pc.equal(pc.binary_length(values), 0))  # It would become NULL.
        return values
