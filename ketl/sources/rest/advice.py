"""Which paging settings to recommend for a reply that is only a first page."""

import re

from ketl.sources.rest.signs import Field, Signs, count_in


def settings_for(signs: Signs) -> str:
    """The paging that a reply's own fields point to."""
    pointer = signs.link or signs.token or signs.cursor
    if pointer and not pointer.in_header:
        if pointer is signs.link:
            return f'paging="link", next_at="{pointer.path}"'
        return (
            f'paging="cursor", next_at="{pointer.path}", page_param="{_parameter_for(pointer)}" '
            "(or the API's own name for that parameter)"
        )
    if pointer and pointer.in_header and count_in(pointer.value) is None and pointer.value:
        if pointer is signs.link:
            return "no `paging`, to follow the link in the header"
        return f"a next_page() hook that passes on the header {pointer.path}"
    kind, echo = ("offset", signs.offset) if signs.offset else ("page", signs.page)
    name = echo.path.rpartition(".")[2] if echo and not echo.in_header else kind
    if kind == "offset" and name != kind:
        return f'paging="offset", page_param="{name}"'
    if echo or signs.pages:
        return f'paging="{kind}" (and `page_param`, if the API has another name for it)'
    return (
        'paging="offset" or "page", with the API\'s name for that parameter as `page_param` '
        '(such as "$offset", "resultOffset" or "from")'
    )


def _parameter_for(pointer: Field) -> str:
    """APIs mostly take a `nextPageToken` back as `pageToken`, and a `next_cursor` as `cursor`."""
    name = pointer.path.rpartition(".")[2]
    if name == "endCursor":
        return "after"
    if re.fullmatch(r"next_?token", name, re.IGNORECASE):
        return name
    rest = re.sub(r"^next[-_]?", "", name, flags=re.IGNORECASE)
    return rest[:1].lower() + rest[1:] or "cursor"
