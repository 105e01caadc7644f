import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def samples():
    return ROOT / "samples"


@pytest.fixture(scope="session")
def data():
    """The public data sets, laid out as docs/data.md says; tests that need them skip without them."""
    folder = Path(os.environ.get("DETECT_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set DETECT_DATA to the folder of public data sets")
    return folder
