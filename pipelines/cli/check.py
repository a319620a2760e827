"""The command that shows how the reports are read and joined, without training."""

from pipelines.cli.common import ConfigPath, Overrides, slow_imports


def check(config: ConfigPath, overrides: Overrides = None) -> None:
    """Show how each report is read and joined to the rows. It trains nothing and keeps no file.

    Example: genbags check config.yaml
    """
    from pipelines.config.load import load_config

    loaded = load_config(config, overrides or ())
    with slow_imports():
        from pipelines.drafting.checking import check_reports

    print(*check_reports(loaded), sep="\n")
