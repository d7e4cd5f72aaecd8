"""Whole applications, with their parsing, loops and post-processing, run alone and give the original's answers."""

import pytest
import tfgraft_runtime
from application_models import APPLICATIONS, export_application
from stock import assert_close, load_signature


@pytest.mark.parametrize("name", APPLICATIONS)
def test_an_application_runs_alone(cli, tmp_path, name):
    application = export_application(name, tmp_path / "in")
    cli("compile", tmp_path / "in", "-o", tmp_path / "out", "--for=standalone", "--backend=native", "--no-verify")
    original, in_tensorflow = load_signature(tmp_path / "in"), load_signature(tmp_path / "out")
    alone = tfgraft_runtime.load(tmp_path / "out").signatures["serving_default"]
    for rows in sorted({1, application.usual_rows}):
        request = application.draw(rows)
        expected = original(**request)
        assert_close(in_tensorflow(**request), expected, application.tolerance)
        assert_close(alone(**request), expected, application.tolerance)
