"""The generated scenes, servers and command runners that all tests share."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
