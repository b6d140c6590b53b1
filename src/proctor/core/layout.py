"""Telling a repository's tests from its source by their paths."""

import re

_TEST = re.compile(
    r"""(testing|specs?|e2e)/.*
    | (.*/)?(tests?|[\w-]+[_-]tests|__tests__|__snapshots__|__mocks__|__fixtures__|testdata)/.*
    | (.*/)?(
        test_[^/]*\.py | tests?\.py | conftest\.py | [^/]*_(test\.go|tests?\.py) | \.?pytest\.ini
      | ([^/]*[._-])?test(-d)?\.[cm]?[jt]sx? | [^/]*[._-]spec\.[cm]?[jt]sx? | [^/]*\.snap
      | (jest|vitest)\.(config|setup|workspace)\.[^/]+ | \.mocharc[^/]*
    )""",
    re.VERBOSE | re.DOTALL,
)
_CODE = re.compile(r".*\.(pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|[ch](pp)?|cc|java|kt|rb|php|cs|swift|sh)", re.DOTALL)
_NOT_SHIPPED = re.compile(r"(docs?|_?examples?|benchmarks?|\.[^/]+)/.*|(setup|noxfile)\.py|\.[^/]+", re.DOTALL)


def is_test(path: str) -> bool:
    """Say whether a file is a test, or a fixture or a setting that only tests use."""
    return bool(_TEST.fullmatch(path))


def is_source(path: str) -> bool:
    """Say whether a file is code of the project itself, and not of its tests, manual or examples."""
    return bool(_CODE.fullmatch(path)) and not is_test(path) and not _NOT_SHIPPED.fullmatch(path)
