"""`python -m resident` is the `resident` command."""

from resident._programs import resident

if __name__ == "__main__":
    resident()
