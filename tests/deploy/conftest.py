import pytest
import yaml

from tests.deploy.cluster import control_plane
from tests.pipelines.months import CONFIG


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as found:
        yield found


@pytest.fixture
def bucket(tmp_path):
    """A folder with the config for daily windows, and no data yet. Only a wrong level fails its gate."""
    config = CONFIG | {"retrain": {"tolerance": 1, "max_regression": 1}}
    (folder := tmp_path / "bucket").mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(config).replace("{window:%Y-%m}", "{window}"))
    return folder
