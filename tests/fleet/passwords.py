"""Checks that the servers' password stays out of errors and logs."""

import logging
import traceback

import pytest


@pytest.fixture(autouse=True)
def no_password_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert not [record for record in caplog.get_records("call") if "s3cret" in record.getMessage()]


def assert_is_clear(error):
    assert "\n" not in str(error)
    assert "s3cret" not in "".join(traceback.format_exception(error.with_traceback(None))) + repr(error)
