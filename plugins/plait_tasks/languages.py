"""Language codes as people write them."""

import re


def same_language(one: str | None, other: str | None) -> bool:
    """Whether two codes are both given and agree, case and region aside: `zh-CN` is `ZH`."""
    return bool(one and other and _base(one) == _base(other))


def _base(code: str) -> str:
    return re.split(r"[-_ ]", code.strip().lower())[0]
