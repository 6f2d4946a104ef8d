"""Which values in an `edgeport.toml` or a board's preset are paths. The command line and `fingerprint` share this."""

PATH_KEYS = ("model", "calib", "data", "names", "output", "vela_ini")


def is_path(key: str, value: object) -> bool:
    """`key` has underscores for dashes. Such a path is relative to the file that holds it."""
    if key == "target":
        return str(value).lower().endswith(".toml")
    return key in PATH_KEYS and (key, value) != ("calib", "synthetic")
