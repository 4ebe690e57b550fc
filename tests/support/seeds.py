import os


def seeds(count):
    """The first few seeds, unless PLAIT_TEST_SEEDS=first:end asks for others."""
    return range(*map(int, os.environ.get("PLAIT_TEST_SEEDS", f"0:{count}").split(":")))
