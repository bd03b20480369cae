"""`python -m wzfl_cli`, the same as `wzfl`."""

from wzfl_cli.main import main

if __name__ == "__main__":
    main()
