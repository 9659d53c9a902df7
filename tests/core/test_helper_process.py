import os

import pytest

from spillflow.core.errors import SpillflowError
from spillflow.core.helper_process import HelperProcess


def test_a_helper_answers_raises_and_tells_of_its_end():
    helper = HelperProcess("the test", os.getpid)
    assert helper.call(os.getpid) == helper.process.pid
    with pytest.raises(ValueError, match="invalid literal"):
        helper.call(int, "x")
    helper.process.kill()
    with pytest.raises(SpillflowError, match="The process of the test ended"):
        helper.call(os.getpid)
