from concurrent.futures import ThreadPoolExecutor

from proctor.generate.languages import PYTHON
from proctor.generate.syntax import Syntax
from proctor.generate.text import SourceText


def test_files_of_one_language_are_parsed_in_several_threads_at_once():
    def functions_found(written):
        source = SourceText(b"def f(x):\n    return x + 1\n" * written)
        return len(list(Syntax(source, PYTHON).find("function_definition")))

    sizes = range(1000, 1012)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(functions_found, sizes)) == list(sizes)
