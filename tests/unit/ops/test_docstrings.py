"""The public operators document their arguments, and show an example."""

import doctest
import inspect

import pytest

from kernelgate import ops


@pytest.mark.parametrize("name", ops.__all__)
def test_a_public_function_documents_each_argument_and_has_an_example(name):
    function = getattr(ops, name)
    text = inspect.getdoc(function)
    for parameter in inspect.signature(function).parameters:
        assert f"\n    {parameter}: " in text
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    compile(code, name, "exec")
    assert f"ops.{name}(" in code
