"""`make mutants` is too slow for CI, so this keeps its list in step with the code and the tests."""

import ast

from harness import REPO
from mutants import PACKAGE, read_mutants


def test_every_mutant_still_applies_and_names_tests_that_exist():
    for mutant in read_mutants():
        source = (REPO / PACKAGE / mutant.file).read_text()
        assert ast.dump(ast.parse(mutant.applied_to(source))) != ast.dump(ast.parse(source)), mutant.rule
        file, words = mutant.selection()
        tests = (REPO / "tests" / file).read_text()
        assert all(word in tests for word in words.split(" or ")), mutant.rule
