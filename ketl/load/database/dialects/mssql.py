"""Microsoft SQL Server."""

from ketl.load.database.dialects.generic import Generic

# An index entry has 1,700 bytes, and a character two.
_KEY_CHARACTERS = 800


class SQLServer(Generic):
    types = {
        "null": "NVARCHAR(max)", "boolean": "BIT", "integer": "BIGINT", "float": "FLOAT(53)",
        "decimal": "DECIMAL(38,{scale})", "text": "NVARCHAR(max)", "date": "DATE",
        "time": "TIME(6)", "timestamp": "DATETIME2(6)", "instant": "DATETIME2(6)",
        "binary": "VARBINARY(max)",
    }  # fmt: skip
    # DATETIME counts in 300ths of a second, and SMALLDATETIME in minutes.
    synonyms = {
        "BIT": "boolean", "DATETIME": "timestamp(2)", "SMALLDATETIME": "timestamp(minutes)",
        "MONEY": "decimal(19,4)", "SMALLMONEY": "decimal(10,4)", "IMAGE": "blob",
    }  # fmt: skip
    transactional = True

    def indexable(self, sql: str, columns: int) -> str:
        size = _KEY_CHARACTERS // columns
        if sql.startswith("NVARCHAR(max)"):
            # The usual collations take "a" and "A" for one key.
            return f"NVARCHAR({size}) COLLATE Latin1_General_100_BIN2"
        return sql.replace("VARBINARY(max)", f"VARBINARY({size})")
