"""Names that a setting makes from a file's meta, such as "sales_{year}"."""

from string import Formatter

from ketl.errors import LoadError
from ketl.files import CachedFile
from ketl.settings import suggest


def is_template(text: str) -> bool:
    """Whether its braces match, and each pair holds a name."""
    try:
        fields = [field for _, field, _, _ in Formatter().parse(text)]
    except ValueError:
        return False
    return not any(field == "" or (field and field.isdigit()) for field in fields)


def table_name(template: str, file: CachedFile) -> str:
    try:
        table = template.format_map({k: v for k, v in file.meta.items() if v is not None})
    except KeyError as error:
        missing = str(error.args[0])
        raise LoadError(
            f"{file.label}: table {template!r} needs {missing!r} in file.meta, which a "
            f"source's `pattern` can supply. {suggest(missing, file.meta)}"
        ) from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise LoadError(
            f"{file.label}: its meta does not fit table {template!r}: {error}"
        ) from None
    if not table or table.lower().startswith("_ketl_"):
        raise LoadError(
            f"{file.label}: a table cannot be called {table!r}. Give it a name that is not "
            "empty and does not start with _ketl_."
        )
    return table
