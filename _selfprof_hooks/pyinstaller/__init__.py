"""Tells PyInstaller of the files that are not code. It finds this package by an entry point."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
