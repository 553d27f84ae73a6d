import ast
import gc
import time

from reprogen.system.threads import threads

SOURCE = "x = [(a + b) * c]\n" * 500


def statements_at_depth(depth):
    if depth:
        return statements_at_depth(depth - 1)
    return len(ast.parse(SOURCE).body)


def test_threads_parse_at_once_while_the_collector_switches_between_them():
    def let_another_run(*_):
        time.sleep(0.001)

    gc.callbacks.append(let_another_run)
    try:
        with threads(4) as executor:
            counts = list(executor.map(statements_at_depth, range(8)))
    finally:
        gc.callbacks.remove(let_another_run)
    assert counts == [500] * 8


def test_parsing_is_as_before_afterwards():
    parse = ast.parse
    with threads(1):
        pass
    assert ast.parse is parse
