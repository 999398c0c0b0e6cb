"""Which release of a package is installed."""

from importlib import metadata


def installed_version(package: str, *, absent: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return absent
